"""The surrogate: a profile likelihood that needs no workspace."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array, numbers, read_only, vector
from profilecov.display import MOST_ROWS, Table, Tabular, rounded
from profilecov.errors import InputError, listing
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.regularization.eigenvalues import regularization_of
from profilecov.gaussian.regularization.report import DEFAULT_THRESHOLD, Regularization
from profilecov.gaussian.surrogate import document
from profilecov.gaussian.surrogate.profiling import interval_ends, profiled_rises
from profilecov.gaussian.surrogate.splines import Spline, Splines
from profilecov.gaussian.surrogate.straightening import Straightening
from profilecov.names import positions, renamed
from profilecov.provenance.record import Provenance

# The accuracy, in σ, that a surrogate is built to reach: for 95% of points, and for all of them.
PROMISED_ACCURACY, PROMISED_WORST = 0.05, 0.2


@dataclass(frozen=True, eq=False, repr=False)
class Surrogate(Tabular):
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

    def __post_init__(self) -> None:
        for array in (self.values, self.bounds, self.systematic_errors, self.original):
            if array is not None:
                read_only(array)

    @property
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self.origin.asimov

    @property
    def data_ids(self) -> frozenset[str]:
        """Identifiers of the data that it contains."""
        return self.origin.data_ids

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
        rises = profiled_rises(self.straightening, self.values, self.bounds, index, held.ravel())
        return rises.reshape(held.shape)

    def interval(self, name: str, sigma: float = 1.0) -> tuple[float, float]:
        """The values of one parameter at which `scan` reaches sigma², or else its bounds."""
        (index,) = positions([name], self.names, "the surrogate")
        if not 0 < sigma < math.inf:
            raise InputError(f"sigma must be a positive number, not {sigma!r}.")
        error = self.errors[index]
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
        covariance = Covariance(matrix, names=self.names)
        return regularization_of(covariance, threshold, False, None, None, self.systematic_errors)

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
        return document.written(self)

    @classmethod
    def from_document(cls, saved: Any) -> "Surrogate":
        """The inverse of `to_document`. A damaged document is an `InputError`."""
        return cls(**document.read(saved))

    def to_dict(self) -> dict[str, Any]:
        """The figures, for JSON. `save` keeps the map too."""
        return {
            "names": self.names,
            "values": self.values,
            "errors": self.errors,
            "accuracy": self.accuracy,
            "worst_error": self.worst_error,
            "checked": self.checked,
            "regularization": self.regularization and self.regularization.to_dict(),
        }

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
