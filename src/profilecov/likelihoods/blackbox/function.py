"""Likelihoods that cannot be compiled: any iminuit fit, and pyhf models with custom parts."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, ProfileCovError
from profilecov.fitting.batch import Descent
from profilecov.fitting.curvature import invert, roles_at, zero_yield_error
from profilecov.fitting.hessian import Hessian
from profilecov.fitting.objective import Minima, Minimum
from profilecov.fitting.settings import Settings
from profilecov.fitting.surface import Surface
from profilecov.fitting.threads import numerics
from profilecov.histfactory.constraints import Constraints
from profilecov.histfactory.description import Asimov
from profilecov.likelihoods.blackbox.descent import Guide
from profilecov.likelihoods.blackbox.differences import (
    SMALL_STEP,
    Polished,
    axis_scales,
    polish,
    rounding_noise,
    unmeasurable,
)
from profilecov.likelihoods.expansion import Expansion, describe_priors, record_fit
from profilecov.likelihoods.fittable import Fittable, require_used
from profilecov.provenance.record import Provenance

# The relative error of a variance beyond which its second digit is in doubt, so that it is refused.
_WORST_ERROR = 0.01
# A relative step that changes the digits of any function, and stays where it is defined.
_NEAR_START = 1e-3
# A step of a hundredth of a σ changes a smooth minimum by less than this.
_LOWER_NEARBY = 1e-4
# A hundredth of Minuit's default, which ends near enough for Newton's steps to converge at once.
_TOLERANCE = 1e-3
# Many times Minuit's own limit, which a narrow valley can use up. It is there so that the fit ends.
_MOST_CALLS_FOR_EACH = 2000


@dataclass(frozen=True, eq=False)
class _Measured(Minimum):
    """A minimum with what differencing found there; without `polished`, a guess at the Hessian."""

    polished: Polished | None = None


class _Counted:
    """A function that counts its calls, and is NaN outside its domain rather than raising."""

    def __init__(self, function: Callable[[Array], float]) -> None:
        self._function, self.calls = function, 0

    def __call__(self, x: Array) -> float:
        self.calls += 1
        try:
            return self._function(x)
        except ProfileCovError:
            raise
        except (ArithmeticError, ValueError):
            return np.nan


@dataclass(frozen=True, eq=False)
class BlackBox(Fittable):
    """A `Fittable` of which we have only −ln L as a function.

    Attributes
    ----------
    constraints
        Its constraint terms, their auxiliary data, and which parameters are per bin, if known.
    edges
        What is pressed against the edge of the domain at a point, in words.
    minuit
        The `Minuit` it came from. Its function is never called beyond `settings`' bounds.
    """

    names: tuple[str, ...]
    settings: Settings
    nll: Callable[[Array], float]
    origin: Provenance
    pois: tuple[str, ...] = ()
    constraints: tuple[Constraints, Array, Array] | None = None
    edges: Callable[[Array], tuple[str, ...]] | None = None
    minuit: Any = None
    label: str | None = None
    asimov: Asimov | None = None
    engine = "minuit"
    has_sign_conventions = True

    def rounded_nll(self, x: Array) -> float:
        return self.nll(x)

    def asimov_data(self, x: Array) -> tuple[Array, float]:
        data = self.expected_data(x)
        return data, self.with_data(data).nll(x)

    def surface(self) -> Surface:
        return _within(_Counted(self.nll), self.settings)

    def minimize(self, settings: Settings | None = None, *, search: bool = True) -> Minimum:
        """MIGRAD, then Newton steps. Nothing says where a rival may lie, so none is sought."""
        settings, function = settings or self.settings, _Counted(self.nll)
        surface, free = _within(function, settings), ~settings.fixed
        with numerics():
            if not np.isfinite(function(settings.inits)):
                raise FitError(
                    "The likelihood is not finite at the start. Choose other start values."
                )
            x, valid = _migrad(surface, settings.inits, free)
            edges, polished = self.edges(x) if self.edges else (), None
            try:
                polished = None if edges else polish(surface, x, free, [], self.names)
            except FitError:
                # A flat or kinked minimum has no covariance, but it still has a profile.
                if not valid and not _is_lowest_nearby(surface, x, free):
                    raise
            if polished is None:
                scales = axis_scales(surface, x, free)
                curvatures = np.divide(1, scales**2, out=np.zeros(len(x)), where=scales > 0)
                gradient, hessian = np.zeros(len(x)), np.diag(curvatures)
                noise = rounding_noise(surface, x, scales)
            else:
                x, gradient, hessian, _, noise = polished
            return _Measured(
                settings,
                x,
                function(x),
                gradient,
                Hessian.from_dense(hessian),
                np.maximum(np.abs(x), 1.0),
                edges=edges,
                evaluations=function.calls,
                noise=noise,
                polished=polished,
            )

    def expand(self, pois: list[int], minimum: Minimum | None = None) -> Expansion:
        minimum = minimum or self.minimize()
        if minimum.edges:
            raise zero_yield_error(minimum.edges[0])
        settings, polished = minimum.settings, getattr(minimum, "polished", None)
        with numerics():
            on_bound = (minimum.x <= settings.lower) | (minimum.x >= settings.upper)
            if polished is None or on_bound[pois].any():
                surface = _within(_Counted(self.nll), settings)
                polished = polish(surface, minimum.x, ~settings.fixed, pois, self.names)
            x, gradient, matrix, errors, noise = polished
            hessian = Hessian.from_dense(matrix)
            there = gradient, hessian, minimum.sizes
            roles = roles_at(Minimum(settings, x, minimum.nll, *there), pois)
            require_used(pois, roles, self.names)
            inverse = invert(hessian, gradient, roles, self.names)
            # In units where the Hessian is 1, this is the relative error of each variance.
            spectra = [
                np.linalg.eigh(inverse.shared.T @ error @ inverse.shared) for error in errors
            ]
        changes, directions = max(spectra, key=lambda spectrum: np.abs(spectrum[0]).max())
        worst = np.abs(changes).argmax()
        if abs(changes[worst]) > _WORST_ERROR:
            along = inverse.shared @ directions[:, worst] * np.sqrt(np.abs(np.diag(matrix)))
            raise unmeasurable(along, self.names)
        fit = record_fit(self.names, self.nll(roles.x), settings, roles)
        fit = replace(fit, hessian="numeric", hessian_error=float(abs(changes[worst])))
        fit = replace(fit, asimov=self.asimov is not None)
        priors = None
        if self.constraints is not None:
            terms, auxdata, per_bin = self.constraints
            priors = describe_priors(terms, auxdata, roles.x, self.names, roles.varying, per_bin)
        minimum = _Measured(
            settings, roles.x, fit.twice_nll / 2, *there, noise=noise, polished=polished
        )
        return Expansion(fit, minimum, pois, roles, inverse, replace(self.origin, priors=priors))

    def refit(
        self,
        near: Minimum,
        parameters: Array,
        values: Array,
        *,
        starts: Array | None = None,
        settings: Settings | None = None,
        search: bool = True,
        data: Array | None = None,
        rough: bool = False,
    ) -> Minima:
        """As for any `Fittable`, but −ln L is infinite beyond the limits of a `Minuit`."""
        if data is not None:
            parts = np.split(np.arange(len(data)), np.flatnonzero(np.diff(data, axis=0).any(1)) + 1)
            refit = partial(BlackBox.refit, near=near, parameters=parameters, search=search)
            return Minima.joined(
                [
                    refit(
                        self.with_data(data[rows[0]]),
                        values=values[rows],
                        starts=None if starts is None else starts[rows],
                        settings=settings,
                    )
                    for rows in parts
                ]
            )
        settings, function = settings or self.settings, _Counted(self.nll)
        values = np.asarray(values, dtype=float)
        held = np.broadcast_to(np.asarray(parameters, dtype=int), values.shape)
        x, gradient = np.zeros((2, len(values), len(self.names)))
        nll, problems = np.zeros(len(values)), {}
        limits = self.settings
        with numerics():
            guide = Guide(near)
            for row, (own, wanted) in enumerate(zip(held, values, strict=True)):
                cold = settings.fixing(own, wanted)
                within = replace(cold, lower=cold.lower.copy(), upper=cold.upper.copy())
                within.lower[own], within.upper[own] = limits.lower[own], limits.upper[own]
                x[row] = guide.predicted(cold) if starts is None else starts[row]
                if ((wanted < limits.lower[own]) | (wanted > limits.upper[own])).any():
                    if self.minuit is not None:
                        nll[row], problems[row] = np.inf, "The values lie beyond the limits."
                        x[row, own] = wanted
                        continue
                    within.lower[own], within.upper[own] = -np.inf, np.inf
                end = _conditional(function, cold, (x[row], near.x, cold.inits), guide, search)
                x[row], nll[row], gradient[row] = end[:3]
                if end.converged:
                    gradient[row, own] = guide.profile_slopes(
                        function, end, own, within, ~cold.fixed
                    )
                elif np.isfinite(end.value):
                    nll[row], problems[row] = np.nan, "The fit did not converge."
                else:
                    problems[row] = "The likelihood is not finite at these values."
        return Minima(x, nll, gradient, problems, function.calls)


def function_id(
    names: tuple[str, ...], settings: Settings, nll: Callable[[Array], float]
) -> frozenset[str]:
    """An identifier for the data inside a function: a digest of its values near the start."""
    x, steps = settings.inits, np.random.default_rng(0).normal(0, _NEAR_START, (3, len(names)))
    points = settings.pinned().clip(x + steps * np.where(x == 0, _NEAR_START, x))
    with numerics():
        # A function that raises at its start is at fault, and the user should see how.
        found = np.array([nll(x), *map(_Counted(nll), points)])
    content = repr(names).encode(errors="replace") + x.tobytes() + found.tobytes()
    return frozenset([hashlib.blake2b(content, digest_size=8).hexdigest()])


def _within(function: Callable[[Array], float], settings: Settings) -> Surface:
    pinned = settings.pinned()
    return Surface(function, None, pinned.lower, pinned.upper)


def _conditional(
    nll: Callable[[Array], float],
    settings: Settings,
    starts: tuple[Array, ...],
    guide: Guide,
    search: bool,
) -> Descent:
    """Descend from the first start where the function is finite, with MIGRAD's help if need be."""

    def descend(start: Array) -> Descent:
        inits = np.where(settings.fixed, settings.inits, start)
        return guide.descend(nll, replace(settings, inits=inits), probe=search)

    for start in starts:
        if np.isfinite((end := descend(start)).value):
            break
    if end.converged or not np.isfinite(end.value):
        return end
    surface, free = _within(nll, settings), ~settings.fixed
    x, valid = _migrad(surface, end.x, free)
    again = descend(x)
    settled = again.converged or valid or _is_lowest_nearby(surface, again.x, free)
    return again._replace(gradient=np.nan_to_num(again.gradient), converged=settled)


def _is_lowest_nearby(surface: Surface, x: Array, free: Array) -> bool:
    """Whether no small step along an axis leads down: all that can be asked at a kink."""
    steps = SMALL_STEP * np.diag(axis_scales(surface, x, free))[free]
    points = (x + np.vstack([steps, -steps])).clip(surface.lower, surface.upper)
    floor = surface.value(x) - _LOWER_NEARBY
    return not any(surface.value(point) < floor for point in points)


def _migrad(surface: Surface, start: Array, free: Array) -> tuple[Array, bool]:
    # The compiled path needs no iminuit.
    from profilecov.likelihoods.iminuit_private import InnerMinuit
    from profilecov.likelihoods.minuit import finite, minuit_limits

    scales = axis_scales(surface, start, free)
    if not (moving := scales > 0).any():
        return start.copy(), True
    bounds = np.c_[surface.lower, surface.upper][moving]

    def whole(part: Any) -> Array:
        point = start.copy()
        point[moving] = np.clip(part, *bounds.T)
        return point

    minuit = InnerMinuit(lambda part: finite(surface.value(whole(part))), start[moving])
    minuit.limits = minuit_limits(bounds, start[moving], scales[moving])
    minuit.errordef, minuit.errors, minuit.strategy, minuit.tol = 0.5, scales[moving], 0, _TOLERANCE
    minuit.migrad(ncall=_MOST_CALLS_FOR_EACH * (10 + moving.sum()), iterate=1)
    return whole(minuit.values), minuit.valid
