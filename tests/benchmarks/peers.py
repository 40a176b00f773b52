"""A fit with its full covariance, by profilecov and by its peers, each in a process of its own.

    python tests/benchmarks/peers.py [--tools profilecov nextstat ...] [--workspaces sh4b ...]

"Built" times the fit and covariance on a model that is ready. "From file" adds reading,
validating and building, and for JAX compiling; imports are not timed. A peer that is not installed
is left out.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from importlib.util import find_spec
from statistics import geometric_mean

import numpy as np
from published import reference, typical_time, workspaces

TARGETED = (
    "atlas_3l_offshell",
    "atlas_ewkinos",
    "atlas_ttbar_ljets",
    "atlas_tttt",
    "atlas_ttz_4l",
    "atlas_ttz_unfolding",
    "cms_ttgamma",
    "opendata_ttbar",
)


def profilecov(pois):
    import profilecov as pc

    def fit(likelihood):
        joint = from_pyhf(likelihood, pois)
        return joint.fit.twice_nll, joint.full.names, joint.full.errors

    from_pyhf = pc.from_pyhf
    return pc.Likelihood, fit


def nextstat(pois):
    import nextstat

    def fit(model):
        result = nextstat.fit(model)
        return result.twice_nll, model.parameter_names(), result.uncertainties

    return lambda path: nextstat.from_pyhf(path.read_text()), fit


def pyhf_model(path):
    import pyhf

    workspace = pyhf.Workspace(json.loads(path.read_bytes()))
    model = workspace.model(poi_name=None, validate=False)
    return model, workspace.data(model)


def pyhf_minuit(pois):
    import pyhf

    pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(maxiter=10**6))

    def fit(built):
        model, data = built
        flags = {"return_uncertainties": True, "return_fitted_val": True}
        best, twice_nll = pyhf.infer.mle.fit(data, model, **flags)
        return float(twice_nll), model.config.par_names, best[:, 1]

    return pyhf_model, fit


def pyhf_jax(pois):
    import jax
    import pyhf

    pyhf.set_backend("jax", precision="64b")
    return lambda path: with_jax_hessian(*pyhf_model(path), jax), lambda fit: fit()


def with_jax_hessian(model, data, jax):
    """SLSQP with exact gradients, then the exact Hessian, in batches that fit in memory."""
    import pyhf

    data, free = pyhf.tensorlib.astensor(data), ~np.array(model.config.suggested_fixed())
    gradient = jax.grad(lambda x: -model.logpdf(x, data)[0])

    @jax.jit
    def hessian(x):
        def column(unit):
            return jax.jvp(gradient, (x,), (unit,))[1]

        return jax.lax.map(column, jax.numpy.eye(len(free))[free], batch_size=8)

    def fit():
        best, twice_nll = pyhf.infer.mle.fit(data, model, return_fitted_val=True)
        covariance = np.linalg.inv(np.asarray(hessian(best))[:, free])
        names = np.array(model.config.par_names)[free].tolist()
        return float(twice_nll), names, np.sqrt(np.abs(np.diag(covariance)))

    return fit


TOOLS = {
    "profilecov": (profilecov, "profilecov"),
    "nextstat": (nextstat, "nextstat"),
    "pyhf+jax": (pyhf_jax, "jax"),
    "pyhf+minuit": (pyhf_minuit, "pyhf"),
}


def measure(tool, name):
    """Runs in the child process."""
    path, expected = workspaces()[name], reference(name)
    build, fit = TOOLS[tool][0](expected["pois"])
    start = time.perf_counter()
    model = build(path)
    middle = time.perf_counter()
    twice_nll, names, errors = fit(model)
    first, built = time.perf_counter() - start, time.perf_counter() - middle
    from_file = first
    if tool != "pyhf+minuit":  # It has nothing to warm up, and takes minutes.
        built = typical_time(lambda: fit(model))
    if tool in ("profilecov", "nextstat"):
        from_file = typical_time(lambda: fit(build(path)))
    found = dict(zip(names, errors, strict=True))
    ratios = np.array([found.get(name, np.nan) for name in expected["names"]]) / expected["errors"]
    return {
        "built": built,
        "from_file": from_file,
        "first": first,
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "nll": twice_nll - expected["twice_nll"],
        "errors": float(np.nanmax(np.abs(ratios - 1))),
    }


def in_own_process(tool, name, timeout):
    arguments = [sys.executable, __file__, "--child", tool, name]
    try:
        child = subprocess.run(arguments, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return f"over {timeout} s"
    return json.loads(child.stdout.splitlines()[-1]) if child.returncode == 0 else "failed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--workspaces", nargs="+", default=TARGETED)
    parser.add_argument("--timeout", type=int, default=120, help="seconds for each process")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.child:
        print(json.dumps(measure(*given.child)))
        return

    tools = [tool for tool in given.tools if find_spec(TOOLS[tool][1])]
    print(
        "| Workspace | Tool | Built | From file | First call | Peak MB | Δ(−2 ln L) | Errors off |"
    )
    print("|---" * 8 + "|")
    ratios = {}
    for name in given.workspaces:
        results = {tool: in_own_process(tool, name, given.timeout) for tool in tools}
        for tool, r in results.items():
            figures = r
            if not isinstance(r, str):
                figures = (
                    f"{r['built']:.3g} | {r['from_file']:.3g} | {r['first']:.3g} | "
                    f"{r['memory']:.0f} | {r['nll']:.0e} | {r['errors']:.0e}"
                )
            print(f"| {name} | {tool} | {figures} |", flush=True)
        ours = results.pop("profilecov", None)
        peers = {tool: r for tool, r in results.items() if not isinstance(r, str)}
        for key in ("built", "from_file", "first") if ours and peers else ():
            times = {tool: r[key] / ours[key] for tool, r in peers.items()}
            for peer, ratio in {**times, "the fastest peer": min(times.values())}.items():
                ratios.setdefault((key, peer), []).append(ratio)
    for (key, peer), found in sorted(ratios.items()):
        listed = ", ".join(f"{ratio:.0f}" for ratio in found)
        print(f"{key}: {geometric_mean(found):.1f} times {peer} ({listed})")


if __name__ == "__main__":
    main()
