"""Selecting, renaming, propagating and adding, as the one linear map y = J x + ε.

By linear error propagation the covariance of y is J C Jᵀ + E, where E is that of ε. Selecting takes
rows of the unit matrix for J, and renaming and adding the whole of it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array, numbers, symmetric, vector
from profilecov.covariances.bounds import holding, unbounded
from profilecov.covariances.gaussian import Gaussian
from profilecov.errors import InputError, checking_options, naming
from profilecov.names import labels, matching, positions, renamed
from profilecov.provenance.record import Recorded

Transform: TypeAlias = ArrayLike | Callable[[Array], Any]

_G = TypeVar("_G", bound=Gaussian)
_M = TypeVar("_M", bound="Changeable")

# The relative accuracy asked of a numeric slope, and so of what is concluded from one.
_TOLERANCE = 1e-6
# Directions weaker than this are the error of such slopes after extrapolation.
_RANK_TOLERANCE = 1e-8
# The rounding of a sum of some tens of products, relative to their size.
_ROUNDING = 1e-14
# Steps for slopes: the first as a share of the error, and the least as a share of the value, at
# which rounding leaves seven digits.
_FIRST_STEP, _LEAST_STEP = 1e-2, 1e-9
Sources: TypeAlias = Mapping[str, Any]


class Derivation(NamedTuple):
    """Derived quantities f(x): ∂f/∂x, and their values, names and bounds."""

    jacobian: Array
    values: Array | None
    names: tuple[str, ...]
    bounds: Array


@dataclass(frozen=True, eq=False)
class Change:
    """y = J x + ε. Without `rows` or `derived`, J is the unit matrix.

    Attributes
    ----------
    rows, derived
        The x that J selects, or the quantities that it derives from them.
    held
        The x that press on a bound and are lost. They stay there, where others would be profiled.
    added
        The covariance of ε, for some of the y.
    renames
        New names, as {old: new}.
    """

    rows: list[int] | None = None
    derived: Derivation | None = None
    held: Sequence[int] = ()
    added: Gaussian | None = None
    renames: dict[str, str] | None = None

    def __call__(self, x: Any) -> Any:
        """J x, for a vector or for each column."""
        if self.derived:
            return self.derived.jacobian @ x
        return x if self.rows is None or x is None else x[self.rows]

    def kept(self, names: Sequence[str]) -> tuple[str, ...] | None:
        """Those of the x that are among the y; None if J is the unit matrix."""
        if self.derived:
            return ()
        return None if self.rows is None else tuple(names[row] for row in self.rows)

    def renamed(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The new names."""
        return tuple(self.renames.get(name, name) for name in names) if self.renames else names

    def applied(self, old: _G) -> _G:
        """The Gaussian of y, with its values, bounds and records."""
        new = old._with_matrix(holding(old.matrix, self.held)) if self.held else old
        if self.derived:
            jacobian, values, names, bounds = self.derived
            matrix = _sandwiched(jacobian, new.matrix, old.errors)
            offset = self(new.matrix @ old.slope)
            new = new._computed(
                symmetric(numbers(matrix, "The covariance"), names),
                values,
                names,
                centre=None if values is None else values - offset,
                bounds=bounds,
                origin=old.origin.altered().restricted(()),
            )
        elif (rows := self.rows) is not None:
            names = tuple(old.names[row] for row in rows)
            report = old.regularization and old.regularization._restricted(rows, self.held)
            new = new._computed(
                report.regularized if report else new.matrix[np.ix_(rows, rows)],
                self(new.values),
                names,
                centre=self(new.centre),
                bounds=self(new.bounds),
                origin=old.origin.restricted(names),
                errors_known=old.errors_known,
                regularization=report,
            )
        if added := self.added:
            rows, matrix = positions(added.names, new.names), new.matrix.copy()
            matrix[np.ix_(rows, rows)] += added.matrix
            new = new._widened(matrix)._changed(
                origin=new.origin.widened(added.names, added.origin)
            )
        if self.renames:
            origin = new.origin.renamed(self.renames, new.names)
            new = new._changed(names=self.renamed(new.names), origin=origin)
        return new


def _sandwiched(jacobian: Array, matrix: Array, errors: Array) -> Array:
    """J C Jᵀ, exactly symmetric."""
    product = jacobian @ matrix @ jacobian.T
    product = (product + product.T) / 2
    # A quantity that a sum rule fixes has zero variance, which rounding can push below zero.
    is_fixed = np.abs(np.diag(product)) < _ROUNDING * (np.abs(jacobian) @ errors) ** 2
    product[is_fixed, :] = product[:, is_fixed] = 0.0
    return product


class Changeable(Recorded):
    """What a covariance and a joint covariance can both be changed by."""

    @property
    def _stat(self) -> Gaussian:
        """The measured quantities, with any nuisance parameters frozen."""
        raise NotImplementedError

    @property
    def _total(self) -> Gaussian:
        """The same with those profiled."""
        raise NotImplementedError

    @property
    def _every_name(self) -> tuple[str, ...]:
        return self._stat.names

    def _after(self: _M, change: Change) -> _M:
        raise NotImplementedError

    def select(self: _M, names: str | Iterable[str]) -> _M:
        """Keep the quantities with the given names or patterns, in that order.

        The others are profiled, except that one which presses on its bound is held there. A joint
        covariance keeps all its nuisance parameters.
        """
        rows = matching(names, self._stat.names, "quantity")
        if not rows:
            raise InputError("Nothing is selected. Give at least one name or pattern.")
        pressing = positions(self._stat.pressing, self._stat.names)
        return self._after(Change(rows, held=[row for row in pressing if row not in rows]))

    def rename(self: _M, mapping: Mapping[str, str]) -> _M:
        """The same measurement with some names replaced, as {old: new}."""
        old = self._every_name
        pairs = zip(old, renamed(old, dict(mapping)), strict=True)
        return self._after(Change(renames={name: new for name, new in pairs if name in mapping}))

    @checking_options
    def propagate(self: _M, transform: Transform, names: Iterable[str] | None = None) -> _M:
        """Replace the quantities by derived ones, whose covariance is J C Jᵀ.

        `transform` is the matrix J, or a function of the array of values that returns a number,
        an array or a dict by name. A quantity that presses on its bound is held there, unless the
        derived ones determine it. Correlations with nuisance parameters are kept.
        """
        return self._after(_linearized(self._total, transform, names))

    def __add__(self: _M, other: object) -> _M:
        """This measurement with the uncertainty of `other` added, matched by name.

        The values are kept, and so is the centre of a quantity that presses on its bound. A joint
        covariance takes it into its `stat`.
        """
        added = other._total if isinstance(other, Changeable) else _over_all(other, self._stat)
        for term in (self._stat, added):
            term._require_errors("a sum")
        positions(added.names, self._stat.names, "the covariance that is added to")
        return self._after(Change(added=added))


def _over_all(matrix: object, old: Gaussian) -> Gaussian:
    square = numbers(matrix, "What is added to a covariance")
    if square.shape != old.matrix.shape:
        raise InputError(
            f"An array of shape {square.shape} cannot be added to a covariance of {len(old)} "
            "quantities. Give a whole matrix, or a Covariance whose names say which it covers."
        )
    return Gaussian._computed(symmetric(square, old.names), None, old.names)


def _linearized(source: Gaussian, transform: Transform, names: Iterable[str] | None) -> Change:
    """Linearise a matrix or a function at the best fit of `source`."""
    source._require_errors("propagating")
    derived: Array | None
    if callable(transform):
        values = source._require_values("propagating through a function")
        outcome = transform(values.copy())
        if names is None and isinstance(outcome, Mapping):
            names = list(outcome)
        derived = _as_vector(outcome)
        jacobian = _jacobian(transform, values, source.errors, derived)
    else:
        jacobian = np.atleast_2d(numbers(transform, "The matrix"))
        if jacobian.ndim != 2 or jacobian.shape[1] != len(source):
            raise InputError(
                f"The matrix needs one column for each of {len(source)} quantities, "
                f"but its shape is {jacobian.shape}."
            )
        derived = None if source.values is None else jacobian @ source.values
    if not len(jacobian):
        raise InputError("Nothing is derived. Give a matrix with rows, or a function with values.")
    held = _lost_bounds(source, jacobian)
    bounds = _derived_bounds(source, transform, derived, jacobian, held)
    derivation = Derivation(jacobian, derived, labels(names, len(jacobian), "f"), bounds)
    return Change(derived=derivation, held=held)


def _lost_bounds(source: Gaussian, jacobian: Array) -> list[int]:
    """The quantities that press on a bound and cannot be recovered from the derived ones.

    They are dropped in effect, and so are held. The steepest goes first.
    """
    held: list[int] = []
    rows = positions(source.pressing, source.names)
    for row in sorted(rows, key=lambda row: -abs(source.slope[row]) * source.errors[row]):
        scaled = np.delete(jacobian * source.errors, held, axis=1)
        lengths = np.linalg.norm(scaled, axis=1, keepdims=True)
        scaled = scaled / np.where(lengths > 0, lengths, 1.0)
        unit = np.delete(np.arange(len(source)) == row, held)
        nearest = scaled.T @ np.linalg.lstsq(scaled.T, unit, rcond=_RANK_TOLERANCE)[0]
        if np.abs(nearest - unit).max() > _TOLERANCE:
            held.append(row)
    return held


def _derived_bounds(
    source: Gaussian,
    transform: Transform,
    derived: Array | None,
    jacobian: Array,
    held: list[int],
) -> Array:
    """The bounds of what follows one quantity alone, where the linear map reaches them exactly."""
    bounds, moving = unbounded(len(jacobian)), jacobian != 0
    moving[:, held] = False
    values = np.zeros(len(source)) if source.values is None else source.values
    for row in np.flatnonzero(moving.sum(axis=1) == 1).tolist():
        column = moving[row].argmax()
        slope = jacobian[row, column]
        for side in np.flatnonzero(np.isfinite(source.bounds[column])):
            point = values.copy()
            point[column] = source.bounds[column, side]
            step = slope * (point[column] - values[column])
            end = step + (0.0 if derived is None else derived[row])
            if callable(transform) and step:
                end, linear = _value_or_nan(transform, point, row), end
                if not abs(end - linear) <= _TOLERANCE * abs(step):
                    continue
            bounds[row, side if slope > 0 else 1 - side] = end
    return bounds


def _value_or_nan(function: Callable[[Array], Any], point: Array, row: int) -> float:
    # Ratios and logarithms often end on the bound.
    with np.errstate(all="ignore"), suppress(ArithmeticError, ValueError):
        return float(_as_vector(function(point))[row])
    return np.nan


def _as_vector(outcome: Any) -> Array:
    listed = list(outcome.values()) if isinstance(outcome, Mapping) else outcome
    return numbers(listed, "The function's values at and near the central values").ravel()


def _jacobian(
    function: Callable[[Array], Any], values: Array, errors: Array, derived: Array
) -> Array:
    """Richardson's extrapolation of central differences at h and h/2, shrunk until those agree."""

    def slope(index: int, step: float) -> Array:
        up, down = values.copy(), values.copy()
        up[index] += step
        down[index] -= step
        width = up[index] - down[index]
        return (_as_vector(function(up)) - _as_vector(function(down))) / width

    jacobian = np.zeros((len(derived), len(values)))
    for index in np.flatnonzero(errors).tolist():
        size = abs(values[index])
        # Stay well short of zero, where ratios and logarithms end, and above rounding.
        short_of_zero = size if size > _TOLERANCE * errors[index] else np.inf
        first = max(_FIRST_STEP * min(errors[index], short_of_zero), _LEAST_STEP * size)
        for step in first / 10.0 ** np.arange(4):
            coarse, fine = slope(index, step), slope(index, step / 2)
            rounding = _ROUNDING * np.abs(derived) / step
            if np.all(np.abs(fine - coarse) <= _TOLERANCE * np.abs(fine) + rounding):
                break
        jacobian[:, index] = (4 * fine - coarse) / 3
    return jacobian


def shifts_of(sources: Sources, names: Sequence[str], values: Array | None) -> Array:
    """A column for each source, with the absolute shift of each quantity."""
    if not isinstance(sources, Mapping) or not all(isinstance(name, str) for name in sources):
        raise InputError('Give the sources by name, such as {"lumi": "2.6%", "pdf": [0.1, -0.2]}.')
    columns = []
    for source, given in sources.items():
        with naming(f"Source '{source}'"):
            columns.append(_column(given, names, values))
    return np.reshape(columns, (-1, len(names))).T


def _column(given: Any, names: Sequence[str], values: Array | None) -> Array:
    if hasattr(given, "keys"):
        positions(list(given.keys()), names, "the quantities")
        cells = [given.get(name, 0.0) for name in names]
    else:
        cells = (
            list(given)
            if isinstance(given, list | tuple) or np.ndim(given)
            else [given] * len(names)
        )
    is_relative = [isinstance(cell, str) and cell.strip().endswith("%") for cell in cells]
    bare = [c.strip()[:-1] if is_it else c for c, is_it in zip(cells, is_relative, strict=True)]
    sizes = vector(bare, names, 'The shifts, each a number or a percentage such as "2.6%",')
    if not any(is_relative):
        return sizes
    if values is None:
        raise InputError("A percentage needs central values. Give `values`, or absolute shifts.")
    return np.where(is_relative, sizes * values / 100, sizes)
