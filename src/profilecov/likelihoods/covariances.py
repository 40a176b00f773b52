"""`from_pyhf` and `from_minuit`: from any source to a likelihood, and to its joint covariance."""

import sys
from collections.abc import Mapping
from typing import Any, TypeVar

from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import InputError, UnsupportedModelError, listing
from profilecov.fitting.threads import numerics
from profilecov.likelihoods.blackbox.function import BlackBox
from profilecov.likelihoods.building import as_compiled, is_given, with_model_options
from profilecov.likelihoods.defined import DependentQuantitiesError, measuring, propagated
from profilecov.likelihoods.fittable import Fittable
from profilecov.names import Patterns
from profilecov.workspaces.options import adjusted_settings, asimov_of, asks_for_asimov, entries

_SETTINGS = ("bounds", "inits", "fixed")
_Box = TypeVar("_Box", bound=BlackBox)


def as_fittable(source: Any, **options: Any) -> Fittable:
    """The compiled likelihood of `source` where there is one, else its bare function."""
    if isinstance(source, BlackBox):
        return _adjusted(source, options, "a function")
    if _is_minuit(source):
        from profilecov.likelihoods.blackbox.minuit_cost import minuit_black_box

        return _adjusted(minuit_black_box(source), options, "a Minuit")
    try:
        return as_compiled(source, **options)
    except UnsupportedModelError as error:
        from profilecov.likelihoods.blackbox.pyhf_logpdf import pyhf_black_box

        model = source[0] if isinstance(source, list | tuple) else source
        data, asimov = options.pop("data", None), options.pop("asimov", False)
        what = f"this model. {error.reason.rstrip('.')}"
        box = _adjusted(pyhf_black_box(model, data), options, what)
        if not asks_for_asimov(asimov):
            return box
        started = [box.names[i] for i, _ in entries("inits", options.get("inits"), box.names)]
        return box.with_asimov(asimov_of(box.names, box.settings, asimov, started))


def _adjusted(box: _Box, options: Mapping[str, Any], what: str) -> _Box:
    if given := [key for key, value in options.items() if key not in _SETTINGS and is_given(value)]:
        raise InputError(f"{listing(given)} cannot be applied to {what}.")
    own = {key: options[key] for key in options.keys() & _SETTINGS}
    settings = adjusted_settings(box.names, box.settings, **own)
    return box if settings is box.settings else box.with_settings(settings)


def _is_minuit(source: Any) -> bool:
    # Whoever has a Minuit has imported iminuit; the others need not wait for it.
    return "iminuit" in sys.modules and isinstance(source, sys.modules["iminuit"].Minuit)


@with_model_options
def from_pyhf(source: Any, pois: Patterns | None = None, **options: Any) -> JointCovariance:
    """Fit a pyhf model, and return the covariance of its parameters of interest and all others.

    Parameters
    ----------
    source
        A path, a dict, a `pyhf.Workspace`, a `pyhf.Model` with `data=`, a `Likelihood`, or a list
        of these. A model with custom modifiers gets a numeric Hessian, as `.fit.hessian` says.
    pois
        The names or patterns of the parameters of interest, in the order wanted. The default is
        the measurement's own.
    **options
        Those of `Likelihood`: data, measurement, patches, patchset, patch_name, asimov, bounds,
        inits, fixed, mask and define.

    Examples
    --------
    >>> joint = pc.from_pyhf("examples/workspace.json", ["mu_bin1", "mu_bin2"])
    >>> joint.values.round(3), joint.errors.round(3)
    (array([1.004, 1.004]), array([0.057, 0.057]))
    """
    return joint_of(as_fittable(source, **options), pois)


@with_model_options
def from_minuit(
    minuit: Any,
    pois: Patterns | None,
    *,
    priors: Covariance | Mapping[str, tuple[float, float]] | None = None,
    **options: Any,
) -> JointCovariance:
    """The joint covariance of any iminuit fit, from a numeric Hessian. `minuit` is not changed.

    Parameters
    ----------
    pois
        The names or patterns of the parameters of interest, in the order wanted.
    priors
        All the normal constraint terms inside the cost, as a `Covariance` with values or as
        {name: (centre, width)}; {} if it has none. By default they are its `Constraint` and
        `NormalConstraint` terms. Only `breakdown`, pulls and `combine` need to know.
    **options
        bounds, inits and fixed, as for `Likelihood`, in place of the `Minuit`'s own.

    Examples
    --------
    >>> minuit = Minuit(lambda a, b: (a + b - 3) ** 2 + b**2, a=0, b=0)
    >>> joint = pc.from_minuit(minuit, "a", priors={"b": (0, 1)})
    >>> joint.stat.errors.round(3), joint.errors.round(3)
    (array([1.]), array([1.414]))
    """
    from profilecov.likelihoods.blackbox.minuit_cost import minuit_black_box, require_consistent

    if not _is_minuit(minuit):
        raise InputError(f"from_minuit takes an iminuit.Minuit, not a {type(minuit).__name__}.")
    box = _adjusted(minuit_black_box(minuit, priors), options, "a Minuit")
    with numerics():
        expansion = box.expand(box.choose(pois))
        if priors is not None:
            require_consistent(box, expansion)
        return expansion.joint()


def joint_of(fittable: Fittable, pois: Patterns | None) -> JointCovariance:
    """Fit, and split the Hessian into B and θ."""
    pois = pois if pois is None or isinstance(pois, str) else list(pois)
    with numerics():
        try:
            fittable = measuring(fittable, pois)
        except DependentQuantitiesError:
            return propagated(as_compiled(fittable), pois)
        return fittable.expand(fittable.choose(pois)).joint()
