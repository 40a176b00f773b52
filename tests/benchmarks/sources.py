"""What it costs to read HS3, to have formulas, and to check that a built model is unchanged.

Run it as: python tests/benchmarks/sources.py [SECONDS for each timing]
"""

import json
import sys

import pyhf
from published import DATA, reference, typical_time

import profilecov as pc
from profilecov.workspaces.built_model import compile_built

SECONDS = float(sys.argv[1]) if sys.argv[1:] else 2.0
HS3 = DATA / "other" / "atlas_ttz_unfolding.hs3.json"
TWIN = DATA / "workspaces" / "atlas_ttz_unfolding.json"


def milliseconds(function):
    function()
    return 1e3 * typical_time(function, SECONDS)


def main():
    bins = reference("atlas_ttz_unfolding")["pois"]
    twin = milliseconds(lambda: pc.from_pyhf(TWIN, bins))
    hs3 = milliseconds(lambda: pc.from_pyhf(HS3))
    print(f"ttZ, file to covariance: HS3 {hs3:.0f} ms, pyhf JSON {twin:.0f} ms")
    print(f"  ratio {hs3 / twin:.2f} (target: at most 2.5)")

    define, fixed = dict.fromkeys(bins[3:], "1 + 0.5*c + 0.1*c**2"), dict.fromkeys(bins[:3], 1)
    coupling = milliseconds(lambda: pc.from_pyhf(TWIN, "c", define=define, fixed=fixed))
    print(f"ttZ with a quadratic coupling: {coupling:.0f} ms")

    workspace = pyhf.Workspace(json.loads(TWIN.read_text()), validate=False)
    model = workspace.model(validate=False)
    start, data = model.config.suggested_init(), workspace.data(model)
    check = milliseconds(lambda: compile_built(model))
    logpdf = milliseconds(lambda: model.logpdf(start, data))
    print(f"ttZ as a pyhf.Model: the check for edits {check:.1f} ms, one logpdf {logpdf:.1f} ms")


if __name__ == "__main__":
    main()
