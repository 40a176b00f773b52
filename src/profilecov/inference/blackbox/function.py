"""Likelihoods that cannot be compiled: any iminuit fit, and pyhf models with custom parts."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, ProfileCovError
from profilecov.fitting.curvature import invert, roles_at, zero_yield_error
from profilecov.fitting.hessian import Hessian
from profilecov.fitting.minimum import Minima, Minimum
from profilecov.fitting.settings import Settings
from profilecov.fitting.surface import Surface
from profilecov.fitting.threads import numerics
from profilecov.histfactory.constraints import Constraints
from profilecov.histfactory.description import Asimov
from profilecov.inference.blackbox import descent
from profilecov.inference.blackbox.descent import Box, Descent, Guide
from profilecov.inference.blackbox.differences import axis_scales, rounding_noise
from profilecov.inference.blackbox.polishing import Polished, polish, unmeasurable
from profilecov.inference.expansion import Expansion, record_fit
from profilecov.inference.fittable import Patterns, choose_pois, require_used
from profilecov.inference.likelihoods.priors import describe_priors
from profilecov.provenance.record import Provenance

_WORST_ERROR = 0.01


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
class BlackBox:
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
    may_turn = True

    @property
    def engine(self) -> str:
        return "pyhf" if self.minuit is None else "minuit"

    def pyhf_nll(self) -> None:
        """There is no second account of this likelihood."""

    def are_suspect(self, near: Minimum, x: Array) -> Array:
        return np.zeros(len(x), dtype=bool)

    def local(self, x: Array) -> tuple["BlackBox", Array]:
        return self, x

    def reported(self, x: Array) -> Array:
        return x

    def landmarks(self, index: int) -> Array:
        return np.zeros(0)

    def choose(self, pois: Patterns) -> list[int]:
        return choose_pois(pois, self.pois, self.names, self.settings)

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
    ) -> Minima:
        """As for any `Fittable`, but −ln L is infinite beyond the limits of a `Minuit`."""
        settings, function = settings or self.settings, _Counted(self.nll)
        values = np.asarray(values, dtype=float)
        held = np.broadcast_to(np.asarray(parameters, dtype=int), values.shape)
        x, gradient = np.zeros((2, len(values), len(self.names)))
        nll, problems = np.zeros(len(values)), {}
        limits = Box(function, self.settings.lower, self.settings.upper, ~self.settings.fixed)
        with numerics():
            guide = Guide.of(near.hessian.dense(), near.noise)
            for row, (own, wanted) in enumerate(zip(held, values, strict=True)):
                cold = settings.fixing(own, wanted)
                box, domain = Box(function, cold.lower, cold.upper, ~cold.fixed), limits
                x[row] = descent.predicted(box, near.x, cold.inits, guide)
                if starts is not None:
                    x[row] = np.where(cold.fixed, cold.inits, starts[row])
                if ((wanted < limits.lower[own]) | (wanted > limits.upper[own])).any():
                    if self.minuit is not None:
                        nll[row], problems[row] = np.inf, "The values lie beyond the limits."
                        continue
                    reach = np.where(cold.fixed, np.inf, 0.0)
                    domain = box._replace(lower=box.lower - reach, upper=box.upper + reach)
                tried = (x[row], np.where(cold.fixed, cold.inits, near.x), cold.inits)
                end = _conditional(box, tried, guide, search)
                x[row], nll[row], gradient[row] = end[:3]
                if end.converged:
                    gradient[row, own] = descent.profile_slopes(box, end, own, guide, domain)
                elif np.isfinite(end.nll):
                    nll[row], problems[row] = np.nan, "The fit did not converge."
                else:
                    problems[row] = "The likelihood is not finite at these values."
        return Minima(x, nll, gradient, problems, function.calls)


def function_id(
    names: tuple[str, ...], settings: Settings, nll: Callable[[Array], float]
) -> frozenset[str]:
    """An identifier for the data inside a function: a digest of its values near the start."""
    x, steps = settings.inits, np.random.default_rng(0).normal(0, 1e-3, (3, len(names)))
    points = settings.pinned().clip(x + steps * np.where(x == 0, 1e-3, x))
    with numerics():
        # A function that raises at its start is at fault, and the user should see how.
        found = np.array([nll(x), *map(_Counted(nll), points)])
    content = repr(names).encode(errors="replace") + x.tobytes() + found.tobytes()
    return frozenset([hashlib.blake2b(content, digest_size=8).hexdigest()])


def _within(function: Callable[[Array], float], settings: Settings) -> Surface:
    pinned = settings.pinned()
    return Surface(function, None, pinned.lower, pinned.upper)


def _conditional(box: Box, starts: tuple[Array, ...], guide: Guide, search: bool) -> Descent:
    """Descend from the first start where the function is finite, with MIGRAD's help if need be."""
    for start in starts:
        if np.isfinite((end := descent.descend(box, start, guide, probe=search)).nll):
            break
    if end.converged or not np.isfinite(end.nll):
        return end
    surface = _within(box.nll, Settings(end.x, box.lower, box.upper, ~box.free))
    x, valid = _migrad(surface, end.x, box.free)
    again = descent.descend(box, x, guide, probe=search)
    settled = again.converged or valid or _is_lowest_nearby(surface, again.x, box.free)
    return again._replace(gradient=np.nan_to_num(again.gradient), converged=settled)


def _is_lowest_nearby(surface: Surface, x: Array, free: Array) -> bool:
    """Whether no small step along an axis leads down: all that can be asked at a kink."""
    steps = 1e-2 * np.diag(axis_scales(surface, x, free))[free]
    points = (x + np.vstack([steps, -steps])).clip(surface.lower, surface.upper)
    floor = surface.value(x) - 1e-4
    return not any(surface.value(point) < floor for point in points)


def _migrad(surface: Surface, start: Array, free: Array) -> tuple[Array, bool]:
    # The compiled path needs no iminuit.
    from profilecov.inference.iminuit_private import InnerMinuit
    from profilecov.inference.minuit import finite, minuit_limits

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
    minuit.errordef, minuit.errors, minuit.strategy, minuit.tol = 0.5, scales[moving], 0, 1e-3
    minuit.migrad(ncall=2000 * (10 + moving.sum()), iterate=1)
    return whole(minuit.values), minuit.valid
