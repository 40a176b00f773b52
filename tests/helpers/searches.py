"""Small searches for the tests of limits."""

from locations import ROOT
from models import factor, histosys, normsys, per_bin, sample, workspace

BACKGROUND, PATCHSET = (ROOT / "examples" / f"{name}.json" for name in ("background", "patchset"))


def counting(observed, background, signal=1.0, settings=()):
    samples = [sample("s", [signal], factor("mu")), sample("b", [background])]
    return workspace({"a": ([observed], samples)}, settings)


def search(observed=(55, 22), scale=1.0, bounds=(0, 10)):
    samples = [
        sample("s", [6 * scale, 9 * scale], factor("mu"), normsys("eff", 1.15, 0.88)),
        sample(
            "b", [50, 20], histosys("jes", [53, 23], [48, 17.5]), per_bin("mc", "shapesys", [4, 3])
        ),
    ]
    return workspace({"a": (list(observed), samples)}, [{"name": "mu", "bounds": [list(bounds)]}])
