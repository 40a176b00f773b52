"""Joint covariances from pyhf models and iminuit fits."""

import sys
from collections.abc import Mapping
from typing import Any

from profilecov.errors import InputError, UnsupportedModelError, listing
from profilecov.fitting.threads import numerics
from profilecov.gaussian.joint import JointCovariance
from profilecov.inference.blackbox.function import BlackBox
from profilecov.inference.compiled import CompiledLikelihood
from profilecov.inference.fittable import Fittable, Patterns
from profilecov.inference.likelihood import Likelihood, behind


def as_compiled(source: Any, **options: Any) -> CompiledLikelihood:
    """The compiled likelihood of `source`, with these options."""
    if not isinstance(source, Likelihood | CompiledLikelihood):
        return behind(Likelihood(source, **options))
    compiled = behind(source) if isinstance(source, Likelihood) else source
    data = options.pop("data", None)
    if options.pop("asimov", False):
        if data is not None:
            raise InputError("Give either data or asimov, not both.")
        data = compiled.expected_data(compiled.settings.inits)
    _refuse(options, "Likelihood")
    return compiled if data is None else compiled.with_data(data)


def as_fittable(source: Any, **options: Any) -> Fittable:
    """The compiled likelihood of `source` where there is one, else its bare function."""
    if isinstance(source, BlackBox):
        return source
    if _is_minuit(source):
        _refuse(options, "Minuit")
        return BlackBox.from_minuit(source)
    try:
        return as_compiled(source, **options)
    except UnsupportedModelError:
        from profilecov.inference.blackbox.pyhf_logpdf import pyhf_black_box

        return pyhf_black_box(source, options.get("data"))


def _is_minuit(source: Any) -> bool:
    # Whoever has a Minuit has imported iminuit; the others need not wait for it.
    return "iminuit" in sys.modules and isinstance(source, sys.modules["iminuit"].Minuit)


def _refuse(options: Mapping[str, Any], kind: str) -> None:
    if given := [key for key, value in options.items() if value is not None and _is_set(value)]:
        raise InputError(f"{listing(given)} cannot be applied to a {kind} that is already built.")


def _is_set(value: Any) -> bool:
    """Whether an option was given a value other than its empty default."""
    return value is not False and not (isinstance(value, tuple | list) and not value)


def from_pyhf(source: Any, pois: Patterns = None, **options: Any) -> JointCovariance:
    """Fit a pyhf model, and return the joint covariance of B and θ.

    Parameters
    ----------
    source
        A path, a dict, a `pyhf.Workspace`, a `pyhf.Model` with `data=`, or a `Likelihood`. A model
        with custom modifiers gets a numeric Hessian, and `.fit.hessian` says so.
    pois
        The names or patterns of B, in the order wanted; by default the measurement's POI.
    **options
        Those of `Likelihood`: data, measurement, patches, patchset, patch_name and asimov.
    """
    return joint_of(as_fittable(source, **options), pois)


def from_minuit(
    minuit: Any, pois: Patterns, *, priors: Mapping[str, tuple[float, float]] | None = None
) -> JointCovariance:
    """The joint covariance of any iminuit fit, from a numeric Hessian. `minuit` is not changed.

    `priors` lists the normal constraint terms inside the cost as {name: (centre, width)}, or is
    {} if it has none. Only `breakdown`, pulls and `combine` need to know.
    """
    if not _is_minuit(minuit):
        raise InputError(f"from_minuit takes an iminuit.Minuit, not a {type(minuit).__name__}.")
    return joint_of(BlackBox.from_minuit(minuit, priors), pois)


def joint_of(fittable: Fittable, pois: Patterns) -> JointCovariance:
    """Fit, and split the Hessian into B and θ."""
    with numerics():
        return fittable.expand(fittable.choose(pois)).joint()
