"""Small workspaces for the tests, and pyhf's own answers for them."""

import copy
import json
import logging

import numpy as np
import pyhf
from hypothesis import strategies as st
from iminuit import Minuit
from locations import CASES, ROOT

EXAMPLE = ROOT / "examples" / "workspace.json"
LUMI = {"name": "lumi", "auxdata": [1.0], "sigmas": [0.03], "inits": [1.0], "bounds": [[0.5, 1.5]]}
logging.getLogger("pyhf").setLevel(logging.CRITICAL)


def case(name):
    return json.loads((CASES / f"{name}.json").read_text())


def factor(name, kind="normfactor"):
    return {"name": name, "type": kind, "data": None}


def normsys(name, hi, lo):
    return {"name": name, "type": "normsys", "data": {"hi": hi, "lo": lo}}


def histosys(name, hi, lo):
    return {"name": name, "type": "histosys", "data": {"hi_data": list(hi), "lo_data": list(lo)}}


def per_bin(name, kind, errors):
    return {"name": name, "type": kind, "data": list(errors)}


def sample(name, data, *modifiers):
    return {"name": name, "data": list(data), "modifiers": list(modifiers)}


def workspace(channels, settings=(), poi="mu"):
    """From {channel: (observed, samples)}."""
    return {
        "channels": [{"name": name, "samples": list(c[1])} for name, c in channels.items()],
        "observations": [{"name": name, "data": list(c[0])} for name, c in channels.items()],
        "measurements": [
            {"name": "m", "config": {"poi": poi, "parameters": copy.deepcopy(list(settings))}}
        ],
        "version": "1.0.0",
    }


def rich(scale=1.0):
    """Two channels with every kind of constraint, near Gaussian at large `scale`."""

    def times(*numbers):
        return [scale * number for number in numbers]

    def root(*numbers):
        return [scale**0.5 * number for number in numbers]

    def systematic(*numbers):
        return [1 + number / scale**0.5 for number in numbers]

    def shifted(name, nominal, *relative):
        return histosys(name, *(np.multiply(nominal, systematic(*r)).tolist() for r in relative))

    background = times(200, 150, 90)
    signal_region = [
        sample("s1", times(60, 30, 5), factor("mu"), factor("lumi", "lumi")),
        sample("s2", times(4, 25, 70), factor("nu"), normsys("eff", *systematic(0.05, -0.04))),
        sample(
            "b",
            background,
            factor("k"),
            shifted("jes", background, (0.04, 0.01, -0.03), (-0.035, -0.01, 0.03)),
            normsys("jes", *systematic(0.02, -0.02)),
            per_bin("mc_sr", "staterror", root(5, 4, 4)),
            per_bin("shape", "shapesys", root(8, 6, 5)),
        ),
    ]
    control_region = [
        sample(
            "b",
            times(900, 500),
            factor("k"),
            normsys("xs", *systematic(0.06, -0.05)),
            per_bin("mc_cr", "staterror", root(9, 8)),
        )
    ]
    channels = {
        "sr": ((np.array(times(264, 205, 165)) + root(9, -7, 8)).tolist(), signal_region),
        "cr": ((np.array(times(900, 500)) + root(12, -15)).tolist(), control_region),
    }
    return workspace(channels, [{**LUMI, "sigmas": [0.03 / scale**0.5]}])


def built(spec, **options):
    """pyhf's model of a workspace, and its data."""
    whole = pyhf.Workspace(spec, validate=False)
    config = spec["measurements"][0]["config"]
    options.setdefault("poi_name", None)
    parts = {"channels": spec["channels"], "parameters": config["parameters"]}
    model = pyhf.Model(parts, validate=False, **options)
    return model, np.array(whole.data(model))


def pyhf_minuit(model, data, fixed=None):
    """A tightly converged MIGRAD fit of pyhf's own likelihood."""
    config = model.config
    minuit = Minuit(
        lambda x: -2 * model.logpdf(x, data)[0], config.suggested_init(), name=config.par_names
    )
    minuit.limits, minuit.fixed = config.suggested_bounds(), config.suggested_fixed()
    minuit.tol, minuit.errors = 1e-4, 0.01
    for name, value in (fixed or {}).items():
        minuit.fixto(name, value)
    return minuit.migrad()


def random_point(likelihood, rng, spread=1.5):
    is_alpha = likelihood.bounds[:, 0] < 0
    count = len(is_alpha)
    return np.where(is_alpha, rng.uniform(-spread, spread, count), rng.uniform(0.7, 1.3, count))


def differences(function, x, step=1e-5):
    steps = step * np.eye(len(x))
    return np.array([(function(x + h) - function(x - h)) / (2 * step) for h in steps])


@st.composite
def workspaces(draw):
    """Any mix of modifiers, shared or not, with zero, negative and missing yields."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shared_size, channels, uses_lumi = draw(st.integers(1, 3)), {}, False

    def some(pool):
        return draw(st.lists(st.sampled_from(pool), unique=True, max_size=len(pool)))

    for channel in draw(st.lists(st.sampled_from("zaMb"), unique=True, min_size=1, max_size=3)):
        size = draw(st.sampled_from([shared_size, 4]))
        samples = [sample("base", rng.uniform(400, 600, size), factor("mu"))]
        for name in some(["x", "A", "s"]):
            nominal = rng.uniform(5, 30, size) * rng.choice([1, 1, 1, 0, -0.5], size)

            def errors(size=size):
                return rng.uniform(0.5, 3, size) * rng.choice([1, 1, 1, 0], size)

            modifiers = [factor(f) for f in some(["k", "K2"])]
            modifiers += [normsys(n, *rng.choice([1, 0.7, 1.1, 1.4], 2)) for n in some("qbp")]
            for shift in some("pcB"):
                modifiers.append(histosys(shift, nominal + errors(), nominal - errors()))
            for kind in some(["lumi", "shapesys", "staterror", "own", "shared"]):
                uses_lumi |= kind == "lumi"
                if kind == "lumi":
                    modifiers.append(factor("lumi", "lumi"))
                elif kind == "shapesys":
                    modifiers.append(per_bin(f"{name}_{channel}", kind, errors()))
                elif kind == "staterror":
                    modifiers.append(per_bin(f"mc{-ord(channel) % 7}{channel}", kind, errors()))
                elif kind == "own" or size == shared_size:
                    modifiers.append(factor(kind + channel * (kind == "own"), "shapefactor"))
            samples.append(sample(name, nominal, *draw(st.permutations(modifiers))))
        channels[channel] = (rng.poisson(500, size) * rng.choice([1, 1, 0], size), samples)
    settings = [{**LUMI, "auxdata": [1.04]}] * uses_lumi
    settings += [{"name": "p", "auxdata": [0.3], "inits": [0.1], "bounds": [[-3, 4]]}]
    settings += [{"name": "k", "fixed": draw(st.booleans())}]
    return json.loads(json.dumps(workspace(channels, settings), default=lambda a: a.tolist()))


def custom_model():
    """`rich` with every normfactor squared, by a custom modifier."""
    builder, applier = pyhf.modifiers.histfactory_set["normfactor"]

    class Squared(applier):
        def apply(self, pars):
            return super().apply(pars) ** 2

    modifiers = {**pyhf.modifiers.histfactory_set, "normfactor": (builder, Squared)}
    return built(rich(), modifier_set=modifiers, poi_name="mu")


def patchset():
    """A background workspace, and a patchset of two good signals and a broken one."""
    background = workspace({"a": ([60, 55], [sample("b", [50, 50], normsys("n", 1.1, 0.9))])})
    signals = {"light": [8, 2], "broken": [1, 2, 3], "heavy": [2, 9]}
    patches = [
        {
            "metadata": {"name": name, "values": [number]},
            "patch": [
                {
                    "op": "add",
                    "path": "/channels/0/samples/0",
                    "value": sample("s", data, factor("mu")),
                }
            ],
        }
        for number, (name, data) in enumerate(signals.items())
    ]
    metadata = {
        "digests": {"sha256": pyhf.utils.digest(background)},
        "labels": ["mass"],
        "description": "Invented signals",
        "references": {"hepdata": "ins0000000"},
    }
    return background, {"metadata": metadata, "patches": patches, "version": "1.0.0"}
