"""Full covariances from pyhf models: profiled analytically, checked, regularised for reuse."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from profilecov import plot, stability
    from profilecov.errors import FitError, InputError, ProfileCovError
    from profilecov.formats.files import load, load_values, save
    from profilecov.gaussian.combination import combine
    from profilecov.gaussian.covariance import Covariance
    from profilecov.gaussian.joint import JointCovariance
    from profilecov.plugins.cabinetry import to_cabinetry
    from profilecov.plugins.constrain import constrain
    from profilecov.plugins.costs import Constraint, ProfiledCost
    from profilecov.plugins.optimizer import Optimizer
    from profilecov.profiling.adapters import from_minuit, from_pyhf
    from profilecov.profiling.analysis import run
    from profilecov.profiling.bins import from_pyhf_bins
    from profilecov.profiling.crosscheck import crosscheck
    from profilecov.profiling.likelihood import Likelihood
    from profilecov.profiling.many import fit_many
    from profilecov.report.page import write_report

__version__ = "0.1.0"

# Names resolve on first use, so that `profilecov --help` does not wait for SciPy and pyhf.
_HOMES = {
    "Constraint": "plugins.costs",
    "Covariance": "gaussian.covariance",
    "FitError": "errors",
    "InputError": "errors",
    "JointCovariance": "gaussian.joint",
    "Likelihood": "profiling.likelihood",
    "Optimizer": "plugins.optimizer",
    "ProfileCovError": "errors",
    "ProfiledCost": "plugins.costs",
    "combine": "gaussian.combination",
    "constrain": "plugins.constrain",
    "crosscheck": "profiling.crosscheck",
    "fit_many": "profiling.many",
    "from_minuit": "profiling.adapters",
    "from_pyhf": "profiling.adapters",
    "from_pyhf_bins": "profiling.bins",
    "load": "formats.files",
    "load_values": "formats.files",
    "run": "profiling.analysis",
    "save": "formats.files",
    "to_cabinetry": "plugins.cabinetry",
    "write_report": "report.page",
}
_SUBMODULES = ("plot", "stability")

__all__ = [
    "Constraint",
    "Covariance",
    "FitError",
    "InputError",
    "JointCovariance",
    "Likelihood",
    "Optimizer",
    "ProfileCovError",
    "ProfiledCost",
    "combine",
    "constrain",
    "crosscheck",
    "fit_many",
    "from_minuit",
    "from_pyhf",
    "from_pyhf_bins",
    "load",
    "load_values",
    "plot",
    "run",
    "save",
    "stability",
    "to_cabinetry",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
