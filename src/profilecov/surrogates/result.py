"""The surrogate: a profile likelihood that needs no workspace."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array, numbers, vector
from profilecov.covariances.covariance import Covariance
from profilecov.covariances.regularization import regularization_of
from profilecov.covariances.regularization_report import DEFAULT_THRESHOLD, Regularization
from profilecov.display import MOST_ROWS, Table, rounded
from profilecov.errors import InputError, checking_options, listing, naming
from profilecov.files import as_document, converted
from profilecov.fitting.newton import Newton
from profilecov.fitting.settings import Settings
from profilecov.fitting.surface import PlainObjective
from profilecov.fitting.threads import numerics
from profilecov.names import positions, renamed
from profilecov.profiles.crossings import find_crossings
from profilecov.provenance.record import Provenance, Recorded
from profilecov.surrogates.document import SavedSurrogate
from profilecov.surrogates.straightening import Spline, Splines, Straightening

# The accuracy, in σ, that a surrogate is built to reach: for 95% of points, and for all of them.
PROMISED_ACCURACY, PROMISED_WORST = 0.05, 0.2
# As a share of χ², a gain that moves an end of an interval by under a millionth of a σ.
_LEAST_GAIN = 1e-7
# In σ. A surrogate rises without limit, however slowly, and the square of this is still a float.
_FARTHEST = 1e100


@dataclass(frozen=True, eq=False, repr=False)
class Surrogate(Recorded):
    """The profile likelihood of the parameters of interest, as χ² = |φ(x)|² − |φ(best fit)|².

    φ is smooth and one-to-one, and zero at the best fit unless that presses on a bound. Make one
    with `surrogate` or `load`, and use it through `Constraint` or `constrain`.

    Attributes
    ----------
    names, values, bounds
        The parameters, their best fit, and a row (low, high) for each.
    straightening
        φ.
    accuracy, worst_error, checked
        Of `checked` points within 3σ that it was not fitted to, 95% have |√χ² − √q| at most
        `accuracy`, and all at most `worst_error`. Here q is the exact rise of −2 ln L.
    origin
        What it contains: its data, and the nuisance parameters that it has profiled.
    systematic_errors
        The errors from constraints that act on several bins, if they are known.
    threshold, original
        After `regularize`, its threshold and the covariance at the best fit before it.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> surrogate = pc.surrogate(model, data=[62, *model.config.auxdata])
    >>> round(surrogate.chi2({"mu": 2.15}), 1)
    1.0
    """

    names: tuple[str, ...]
    values: Array
    bounds: Array
    straightening: Straightening
    accuracy: float
    worst_error: float
    checked: int
    origin: Provenance = field(default_factory=Provenance)
    systematic_errors: Array | None = None
    threshold: float = math.inf
    original: Array | None = None

    @property
    def nuisances(self) -> frozenset[str]:
        """The parameters with a prior, profiled or not, that another measurement could have too."""
        return (self.origin.hidden | self.origin.constrained) - self.origin.per_bin

    def _points(self, values: ArrayLike | Mapping[str, float]) -> Array:
        if hasattr(values, "keys"):
            return vector(values, self.names, "The values")
        points = numbers(values, "The values")
        if points.shape[-1:] == (len(self.names),):
            return points
        return vector(points, self.names, "The values")

    def chi2(self, values: ArrayLike | Mapping[str, float]) -> Any:
        """The rise of −2 ln L from the best fit, at values in order or by name, or for each row.

        Beyond the bounds it continues smoothly, but describes nothing.
        """
        rise = self.straightening.rise(self._points(values))
        return rise if rise.ndim else float(rise)

    def gradient(self, values: ArrayLike | Mapping[str, float]) -> Array:
        """The gradient of `chi2`."""
        points = self._points(values)
        return self.straightening.pull_back(points, 2 * self.straightening(points))

    def straightened(self, values: ArrayLike | Mapping[str, float]) -> Array:
        """φ: coordinates in which the likelihood is a unit Gaussian around zero."""
        return self.straightening(self._points(values))

    def scan(self, name: str, values: ArrayLike) -> Array:
        """`chi2` at each of these values of one parameter, with the others fitted within bounds."""
        (index,) = positions([name], self.names, "the surrogate")
        held = np.atleast_1d(numbers(values, "The values"))
        with numerics():
            rises = profiled_rises(
                self.straightening, self.values, self.bounds, index, held.ravel()
            )
        return rises.reshape(held.shape)

    @checking_options
    def interval(self, name: str, sigma: float = 1.0) -> tuple[float, float]:
        """The values of one parameter at which `scan` reaches sigma², or else its bounds."""
        (index,) = positions([name], self.names, "the surrogate")
        if not 0 < sigma < math.inf:
            raise InputError(f"sigma must be a positive number, not {sigma!r}.")
        error = self.errors[index]
        with numerics():
            return interval_ends(self.straightening, self.values, self.bounds, index, error, sigma)

    @cached_property
    def _root(self) -> Array:
        """∂x/∂φ at the best fit: a square root of the covariance there."""
        return np.linalg.inv(self.straightening.jacobian(self.values))

    @property
    def errors(self) -> Array:
        """The errors of the Gaussian that it follows at the best fit."""
        return np.linalg.norm(self._root, axis=1)

    def _regularization_at(self, threshold: float | None) -> Regularization | None:
        matrix = self._root @ self._root.T if self.original is None else self.original
        matrix = Covariance(matrix, names=self.names).matrix
        return regularization_of(matrix, self.names, None, self.systematic_errors, threshold)

    @checking_options
    def regularize(self, threshold: float | None = DEFAULT_THRESHOLD) -> "Surrogate":
        """Widen the directions that depend too much on how the systematics are correlated.

        The covariance C at the best fit is regularised as by `JointCovariance.regularize`, and φ
        is multiplied by the constant matrix that turns C into the result. So the valleys keep
        their shape, the minimum stays, and no χ² grows. `accuracy` still describes the
        surrogate before this change.
        """
        report = self._regularization_at(threshold)
        if report is None or not report.modes_raised or report.threshold >= self.threshold:
            return self
        straightening = self.straightening.mixed(Covariance(report.regularized).whiten(self._root))
        return replace(
            self, straightening=straightening, threshold=report.threshold, original=report.original
        )

    @cached_property
    def regularization(self) -> Regularization | None:
        """What `regularize` did to the covariance at the best fit, if it changed it."""
        return None if self.original is None else self._regularization_at(self.threshold)

    def rename(self, mapping: Mapping[str, str]) -> "Surrogate":
        """The same surrogate with some names replaced, as {old: new}."""
        origin = self.origin.renamed(mapping)
        return replace(self, names=renamed(self.names, mapping), origin=origin)

    def scaled(self, factors: ArrayLike | Mapping[str, float]) -> "Surrogate":
        """The same surrogate in other units: each parameter is multiplied by its factor."""
        by = vector(factors, self.names, "The factors")
        if (by <= 0).any():
            raise InputError(f"The factor of '{self.names[by.argmin()]}' must be positive.")
        splines = Splines(
            Spline(knots * factor, heights, slopes / factor)
            for (knots, heights, slopes), factor in zip(
                self.straightening.splines.each, by, strict=True
            )
        )
        systematic, original = self.systematic_errors, self.original
        return replace(
            self,
            values=self.values * by,
            bounds=self.bounds * by[:, None],
            straightening=replace(self.straightening, splines=splines),
            systematic_errors=None if systematic is None else systematic * by,
            original=None if original is None else original * np.outer(by, by),
        )

    def to_document(self) -> dict[str, Any]:
        """All of it, in JSON's types."""
        return as_document(SavedSurrogate.of(self))

    @classmethod
    def from_document(cls, saved: Any) -> "Surrogate":
        """The inverse of `to_document`. A damaged document is an `InputError`."""
        with naming("The surrogate is damaged"):
            return cls(**converted(saved, SavedSurrogate).arguments())

    def _figures(self) -> dict[str, Any]:
        accuracy = self._attributes("accuracy", "worst_error", "checked", "regularization")
        return self._attributes("names", "values", "errors") | accuracy

    def notes(self) -> list[str]:
        """How well it follows the profile likelihood."""
        notes = [
            f"The surrogate was checked against the exact profile at {self.checked} fresh points "
            f"out to 3σ: 95% agree within {_rounded_up(self.accuracy)}σ, and all within "
            f"{_rounded_up(self.worst_error)}σ."
        ]
        if self.accuracy > PROMISED_ACCURACY or self.worst_error > PROMISED_WORST:
            notes.append(
                "It could not follow the profile more closely, as happens with a second minimum, a "
                "kink or many parameters. Where that matters, use Profile or ProfiledCost."
            )
        if self.original is not None:
            notes.append("Those figures are from before it was regularised.")
        return notes

    def tables(self) -> list[Table]:
        # Each interval takes some fits, so a long table gives errors instead.
        few, rows = len(self) <= MOST_ROWS, []
        for name, value, error, bounds in zip(
            self.names, self.values, self.errors, self.bounds, strict=True
        ):
            cells = [rounded(error, error)]
            if few:
                ends = self.interval(name)
                cells = [rounded(end, error) + " (bound)" * (end in bounds) for end in ends]
            rows.append((name, rounded(value, error), *cells))
        columns = ("name", "value", *(("68% from", "to") if few else ("error",)))
        table = Table("Surrogate", columns, rows, self.notes())
        return [table, *(self.regularization.tables() if self.regularization else ())]

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<Surrogate of {listing(self.names, 3)}, good to {_rounded_up(self.accuracy)}σ>"


def _rounded_up(error: float) -> str:
    return f"{max(math.ceil(1000 * error), 1) / 1000:g}"


def _follower(
    straightening: Straightening, best: Array, bounds: Array, index: int
) -> Callable[[float], tuple[float, float]]:
    """The profiled rise and its slope at one value. Each call starts where the last one ended."""

    def gauss_newton(x: Array) -> Array:
        jacobian = straightening.jacobian(x)
        return 2 * jacobian.T @ jacobian

    def gradient(x: Array) -> Array:
        return straightening.pull_back(x, 2 * straightening(x))

    objective = PlainObjective(straightening.rise, gradient, np.ones(len(best)), gauss_newton)
    settings = Settings.within(best, *bounds.T)

    def rise_at(value: float) -> tuple[float, float]:
        nonlocal settings
        point = Newton(settings.fixing(index, value).pinned()).settled(objective, _LEAST_GAIN)
        settings = replace(settings, inits=point.x)
        return point.value, point.gradient[index]

    return rise_at


def profiled_rises(
    straightening: Straightening, best: Array, bounds: Array, index: int, values: Array
) -> Array:
    """The lowest rise at each of `values`, followed outwards from the best fit."""
    if len(best) == 1:
        return straightening.rise(values[:, None])
    rises = np.empty(len(values))
    outwards = np.argsort(np.abs(values - best[index]))
    above = values[outwards] > best[index]
    for side in (outwards[above], outwards[~above]):
        rise_at = _follower(straightening, best, bounds, index)
        rises[side] = [rise_at(value)[0] for value in values[side]]
    return rises


def interval_ends(
    straightening: Straightening, best: Array, bounds: Array, index: int, error: float, sigma: float
) -> tuple[float, float]:
    """Where the profile reaches sigma² on either side, or the bound if it does not."""
    followers = [_follower(straightening, best, bounds, index) for _ in range(2)]
    steps, ones = np.array([-error, error]), np.ones(2)

    def probe(sides: Array, positions: Array) -> tuple[Array, Array]:
        values = (best[index] + positions * steps[sides]).clip(*bounds[index])
        rises, slopes = np.transpose([followers[s](v) for s, v in zip(sides, values, strict=True)])
        return rises, slopes * steps[sides]

    rooms = (bounds[index] - best[index]) / steps
    found, cut = find_crossings(
        probe, sigma**2 * ones, sigma * ones, 0 * ones, np.inf * ones, rooms, farthest=_FARTHEST
    )
    low, high = np.where(cut, bounds[index], best[index] + found * steps).tolist()
    return low, high
