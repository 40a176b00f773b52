"""What importing and installing the package promise."""

import inspect
import pickle
import subprocess
import sys
from importlib.resources import files

import numpy as np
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


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("name", "arguments", "wrong", "right"),
    [
        *((name, 1, "poi", "pois") for name in ("run", "from_pyhf", "crosscheck", "impacts")),
        *(
            (name, 1, "poi", "pois")
            for name in ("Profile", "ProfiledCost", "surrogate", "fit_many")
        ),
        *((name, 1, "pois", "poi") for name in ("hypotest", "upper_limit", "significance")),
        ("upper_limits", 2, "pois", "poi"),
        ("from_pyhf_bins", 1, "channel", "channels"),
        ("from_minuit", 2, "prior", "priors"),
        ("from_pyhf", 1, "bound", "bounds"),
        ("Likelihood", 1, "patch", "patches"),
        ("Constraint", 1, "seperate", "separate"),
        ("constrain", 2, "renames", "rename"),
        ("combine", 1, "share", "shared"),
        ("load", 1, "tables", "table"),
        ("save", 2, "group", "groups"),
    ],
)
def test_a_mistyped_option_names_the_function_and_the_right_one(name, arguments, wrong, right):
    with pytest.raises(pc.InputError) as refusal:
        getattr(pc, name)(*[rich()] * arguments, **{wrong: "mu"})
    assert str(refusal.value) == f"{name}() has no option '{wrong}'. Did you mean '{right}'?"
    assert isinstance(refusal.value, TypeError)


def public_calls():
    """Every public function, and every public method of a blank instance, by name."""
    for module in (pc, pc.plot, pc.cabinetry, pc.stability):
        for name in module.__all__:
            member = getattr(module, name)
            if inspect.isfunction(member):
                yield name, member
            elif inspect.isclass(member) and not issubclass(member, tuple | BaseException):
                blank = object.__new__(member)
                for method, _ in inspect.getmembers(member, inspect.isfunction):
                    if method[0] != "_" and getattr(member, method).__module__.startswith("prof"):
                        yield f"{name}.{method}", getattr(blank, method)


def test_every_function_and_method_names_the_nearest_option():
    for name, function in public_calls():
        own = inspect.signature(function).parameters.values()
        options = [each.name for each in own if each.default is not each.empty]
        if options and name != "Optimizer.minimize":  # pyhf passes that one what it likes.
            with pytest.raises(pc.InputError, match=rf"^{name}\(\) has no .* '{options[0]}'\?"):
                function(**{options[0] + "q": 1})


def test_arrays_within_a_mapping_are_read_only():
    joint = pc.JointCovariance.from_shifts(pc.Covariance([[1.0]], [1.0]), {"lumi": [1.0]})
    with pytest.raises(ValueError, match="read-only"):
        joint.breakdown().variances["lumi"][0] = 99


def test_results_stay_read_only_after_pickling():
    joint = pc.from_pyhf(rich())
    for result in (joint, joint.profiled, joint.ranking(), joint.fit, pc.impacts(rich())):
        for each in (result, pickle.loads(pickle.dumps(result))):
            public = [getattr(each, name) for name in vars(each) if name[0] != "_"]
            arrays = [value for value in public if isinstance(value, np.ndarray)]
            assert arrays
            assert not any(array.flags.writeable for array in arrays)
            assert str(each) == str(result)
