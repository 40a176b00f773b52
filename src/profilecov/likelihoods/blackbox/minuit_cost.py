"""The function inside a `Minuit`, and the priors among its terms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from iminuit import Minuit
from iminuit.cost import Cost, NormalConstraint
from iminuit.util import describe
from scipy.sparse.csgraph import connected_components

from profilecov.arrays import Array, numbers
from profilecov.covariances.covariance import Covariance
from profilecov.errors import InputError
from profilecov.fitting.curvature import direction_names
from profilecov.fitting.settings import Settings
from profilecov.histfactory.constraints import Constraints, Multivariate
from profilecov.likelihoods.blackbox.function import BlackBox, function_id
from profilecov.likelihoods.expansion import Expansion, chosen
from profilecov.likelihoods.iminuit_private import Summand, evaluate_as_fit, terms_of
from profilecov.names import positions
from profilecov.provenance.merging import Part, merged
from profilecov.provenance.record import Provenance

GivenPriors: TypeAlias = Covariance | Mapping[str, tuple[float, float]]

_REMEDY = (
    "Merge the measurements with combine, and use the result as one term. If they are different "
    "things, list them in separate."
)
# Widths that a user has typed to four digits may exceed the cost's own by this.
_ROUNDED_WIDTHS = 1e-3


class _Normal(NamedTuple):
    """A normal term on the parameters at `rows`, and the covariance that it is, if it is one."""

    rows: list[int]
    centre: Array
    precision: Array
    covariance: Covariance | None = None


def minuit_black_box(minuit: Minuit, priors: GivenPriors | None = None) -> BlackBox:
    """The function, values, limits and fixed parameters of a `Minuit`, which is not changed."""
    names, terms = tuple(minuit.parameters), terms_of(minuit)
    settings = Settings.checked(names, minuit.values[:], minuit.limits[:], minuit.fixed[:])
    nll = _Scaled(minuit.fcn, 0.5 / minuit.errordef)
    evaluate_as_fit(minuit)  # Multiplicative uncertainties settle on this fit.
    found = _own_priors(minuit)
    normals = found if priors is None else _given_priors(priors, names)
    constraints = None
    measurements = _measurements(found or [], normals or [])
    if normals is not None:
        per_bin = [
            names[row]
            for rows, *_, prior in measurements
            for row, name in zip(rows, prior.names, strict=True)
            if name in prior.origin.per_bin
        ]
        constraints = (*_merged(normals, names), np.isin(names, per_bin))
    own = Provenance(function_id(names, settings, nll))
    ours = [term.origin for term in terms if hasattr(term, "origin")]
    # A term that has a nuisance parameter among its own holds that prior without hiding it.
    others = set(chosen(names, ~settings.fixed)).difference(
        *(o.nuisances | o.constrained for o in ours)
    )
    parts = [Part("the fit", others, own), *_contents(terms, measurements, normals or [], names)]
    origin = merged(parts, _REMEDY, shares_priors=False)
    return BlackBox(names, settings, nll, origin, constraints=constraints, minuit=minuit)


def _measurements(found: list[_Normal], normals: list[_Normal]) -> list[Any]:
    """The normal terms that are covariances, each once even if it is both a term and listed."""
    known = (normal for normal in (*normals, *found) if normal.covariance is not None)
    return list({normal.covariance.data_ids: normal for normal in known}.values())  # type: ignore[union-attr]


def _contents(
    terms: list[Any], measurements: list[Any], normals: list[_Normal], names: tuple[str, ...]
) -> Iterator[Part]:
    """What the terms contain. A measurement is an input if the fit knows it as a prior."""
    for term in terms:
        if hasattr(term, "origin") and getattr(term, "prior", None) is None:
            yield Part("a term", (), term.origin.altered().restricted(()))
    constrained = {row for normal in normals for row in normal.rows}
    plain = {row for normal in normals if normal.covariance is None for row in normal.rows}
    for rows, *_, prior in measurements:
        rename = {own: names[row] for own, row in zip(prior.names, rows, strict=True)}
        # Multiplied by another prior, it could not be told from that one later.
        joint = prior.joint if plain.isdisjoint(rows) else None
        origin = prior.origin.as_prior(prior.names, rename, joint)
        yield Part("a prior", (), origin if constrained >= set(rows) else origin.restricted(()))


@dataclass(frozen=True)
class _Scaled:
    """A cost as −ln L. Unlike a closure, it can be pickled."""

    function: Any
    scale: float

    def __call__(self, x: Array) -> float:
        return self.scale * float(self.function(x))


def _precision(covariance: Covariance) -> Array:
    whitening = covariance.whiten(np.eye(len(covariance)))
    return whitening.T @ whitening


def _given_priors(priors: GivenPriors, names: tuple[str, ...]) -> list[_Normal]:
    if isinstance(priors, Covariance):
        rows = positions(priors.names, names, "the fit")
        return [_Normal(rows, priors._require_constraint(), _precision(priors), priors)]
    pairs = numbers(list(priors.values()), "The priors") if isinstance(priors, Mapping) else None
    if pairs is None or (pairs.size and (pairs.shape[1:] != (2,) or (pairs[:, 1] <= 0).any())):
        raise InputError(
            "Give the priors as a Covariance, or as {name: (centre, width)} with positive widths."
        )
    centres, widths = pairs.reshape(-1, 2).T
    return [_Normal(positions(priors, names, "the fit"), centres, np.diag(widths**-2.0))]


def _own_priors(minuit: Minuit) -> list[_Normal] | None:
    """The cost's `Constraint` and `NormalConstraint` terms; None if it may hide its priors."""
    terms, normals = terms_of(minuit), []
    # By position, since the Minuit may have given the parameters other names.
    order = list(dict.fromkeys(name for term in terms for name in describe(term)))
    for term in terms:
        if isinstance(term, NormalConstraint):
            centre, spread = term.value, term.covariance
            precision = np.linalg.inv(spread) if spread.ndim == 2 else np.diag(1 / spread)
        elif isinstance(term, Summand) and term.prior is not None:
            centre, precision = term.prior._require_constraint(), _precision(term.prior)
        else:
            continue
        if len(order) == minuit.npar:
            rows = positions(describe(term), order)
        else:  # One argument holds all the parameters.
            rows = list(range(minuit.npar))
        centre = np.broadcast_to(centre, len(rows))
        if len(precision) < len(rows):
            precision = precision * np.eye(len(rows))
        normals.append(
            _Normal(rows, centre, precision / minuit.errordef, getattr(term, "prior", None))
        )
    is_iminuits = all(type(term).__module__ == Cost.__module__ for term in terms)
    return normals if normals or is_iminuits else None


def _merged(normals: list[_Normal], names: tuple[str, ...]) -> tuple[Constraints, Array]:
    """The product of normal terms, as one term for each group of correlated parameters."""
    precision, pull = np.zeros((len(names), len(names))), np.zeros(len(names))
    for rows, centre, own, _ in normals:
        precision[np.ix_(rows, rows)] += own
        pull[rows] += own @ centre
    measured = np.flatnonzero(np.diag(precision))
    precision, centres = precision[np.ix_(measured, measured)], np.zeros(len(measured))
    groups = connected_components(precision != 0)[1] if len(measured) else np.zeros(0)
    alone, widths, multivariate = [], [], []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        covariance = np.linalg.inv(precision[np.ix_(members, members)])
        centres[members] = covariance @ pull[measured[members]]
        if len(members) > 1:
            root = np.linalg.cholesky(covariance)
            multivariate.append(Multivariate(measured[members], members, root))
        else:
            alone.append(measured[members[0]])
            widths.append(np.sqrt(covariance.item()))
    terms = Constraints.independent(names, alone, widths, [], [], measured.tolist())
    return Constraints(terms.normal, terms.poisson, tuple(multivariate), terms.measured), centres


def require_consistent(box: BlackBox, expansion: Expansion) -> None:
    """Refuse priors that claim more curvature than the whole function has.

    Data only narrow a prior, unless the model is not linear. So as much excess is allowed as the
    function departs from a parabola, but never so much that a statistical variance is negative.
    """
    priors, root, x = expansion.origin.priors, expansion.inverse.shared, expansion.roles.x
    if priors is None or not priors.names:
        return
    constrained = root[positions(priors.names, box.names)]
    # In units where the Hessian is 1, this is the priors' share of it.
    share = constrained.T @ (priors.precision() @ constrained)
    ratios, directions = np.linalg.eigh(share)
    rounding = _ROUNDED_WIDTHS + 3 * (expansion.fit.hessian_error or 0.0)
    if ratios[-1] < 1 + rounding:
        return
    step, surface = root @ directions[:, -1], box.surface()
    ends = [x + sign * 2 * step for sign in (1, -1)]
    inside = [end for end in ends if (end >= surface.lower).all() and (end <= surface.upper).all()]
    level = surface.value(x)
    rises = [surface.value(e) - level - expansion.minimum.gradient @ (e - x) for e in inside]
    bend = np.fmin(max((abs(rise / 2 - 1) for rise in rises), default=0.0), 0.5)
    measured = root[expansion.pois]
    left = np.einsum("ij,jk,ik->i", measured, (1 + rounding) * np.eye(len(share)) - share, measured)
    if ratios[-1] > 1 + rounding + 2 * bend or (left < 0).any():
        pulls = np.zeros(len(x))
        pulls[positions(priors.names, box.names)] = constrained @ directions[:, -1] / priors.widths
        raise InputError(
            f"The priors contradict the Hessian: along {direction_names(pulls, box.names)} the "
            f"fit's error is {np.sqrt(ratios[-1]):.3g} times the prior's, but data can only narrow "
            "a prior. List only terms that the cost contains, with their widths, and check the "
            "errordef."
        )
