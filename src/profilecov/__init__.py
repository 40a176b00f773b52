"""Full covariances from pyhf models: profiled analytically, checked, regularised for reuse."""

from importlib import import_module
from typing import Any

# Names resolve on first use, so that `profilecov --help` does not wait for SciPy and pyhf.
_MODULES = {
    "errors": ("FitError", "InputError", "ProfileCovError"),
    "gaussian.covariance": ("Covariance",),
    "gaussian.joint": ("JointCovariance",),
    "formats.files": ("load", "save"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]
