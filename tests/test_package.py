"""What importing and installing the package promise."""

import subprocess
import sys
from importlib.resources import files

import pytest
from models import rich

import profilecov as pc

# Other programs are written against these. Removing one needs an upgrade step in the changelog.
PUBLIC_NAMES = [
    "Analysis",
    "Breakdown",
    "Comparison",
    "Constraint",
    "Covariance",
    "CrossCheck",
    "FallbackWarning",
    "Fit",
    "FitError",
    "FitTable",
    "HypoTest",
    "Impacts",
    "InputError",
    "Interrupted",
    "Interval",
    "JointCovariance",
    "Likelihood",
    "LimitTable",
    "NonGaussianWarning",
    "Optimizer",
    "Piece",
    "Presentation",
    "Profile",
    "ProfileCovError",
    "ProfiledCost",
    "Ranking",
    "Regularization",
    "Rival",
    "Significance",
    "Surrogate",
    "UnsupportedModelError",
    "UpperLimit",
    "cabinetry",
    "combine",
    "constrain",
    "crosscheck",
    "fit_many",
    "from_minuit",
    "from_pyhf",
    "from_pyhf_bins",
    "hypotest",
    "impacts",
    "load",
    "load_values",
    "plot",
    "run",
    "save",
    "significance",
    "stability",
    "surrogate",
    "to_cabinetry",
    "upper_limit",
    "upper_limits",
    "write_report",
]

QUIET_IMPORT = """
import gc, logging, warnings
import iminuit, numpy, pyhf, scipy.linalg, scipy.sparse.linalg, threadpoolctl

def state():
    return (pyhf.get_backend(), threadpoolctl.threadpool_info(), numpy.geterr(), gc.isenabled(),
            list(warnings.filters), list(logging.root.handlers))

before = state()
from profilecov import *
assert state() == before
import sys
assert not {"jax", "torch", "tensorflow", "matplotlib", "cabinetry"} & set(sys.modules)
"""


def test_importing_prints_nothing_and_changes_nothing():
    result = subprocess.run([sys.executable, "-c", QUIET_IMPORT], capture_output=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_the_public_names():
    assert sorted(pc.__all__) == PUBLIC_NAMES
    assert issubclass(pc.InputError, pc.ProfileCovError)
    assert files("profilecov").joinpath("py.typed").is_file()


@pytest.mark.parametrize(
    ("modules", "use", "extra"),
    [
        (["cabinetry", "cabinetry.fit"], pc.to_cabinetry, "cabinetry"),
        (["matplotlib", "matplotlib.pyplot"], pc.plot.correlation, "plot"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, modules, use, extra):
    for module in modules:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(pc.ProfileCovError, match=f"its '{extra}' extra"):
        use(pc.from_pyhf(rich()))
