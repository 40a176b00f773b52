"""An immutable, labelled covariance matrix with its central values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from profilecov.arrays import Array, numbers, read_only, symmetric, vector
from profilecov.display import Table, Tabular
from profilecov.errors import InputError
from profilecov.gaussian.algebra.bounds import checked_bounds, pressing_rows, slope_of, unbounded
from profilecov.gaussian.algebra.spectrum import (
    Spectrum,
    cholesky_factor,
    correlation_of,
    require_variances,
)
from profilecov.gaussian.changes import covariance as changes
from profilecov.gaussian.changes.propagation import Transform
from profilecov.gaussian.changes.sources import Sources
from profilecov.gaussian.regularization import eigenvalues
from profilecov.gaussian.regularization.blocks import Blocks
from profilecov.gaussian.regularization.report import Regularization
from profilecov.gaussian.summaries.tables import covariance_tables, value_notes
from profilecov.names import labels, positions
from profilecov.provenance.record import Provenance, new_ids
from profilecov.provenance.verdict import CheckSummary

if TYPE_CHECKING:
    from profilecov.gaussian.joint import JointCovariance


class _State(NamedTuple):
    matrix: Array
    values: Array | None
    names: tuple[str, ...]
    regularization: Regularization | None = None
    # None where it is the values.
    centre: Array | None = None
    bounds: Array | None = None
    errors_known: bool = True
    origin: Provenance = Provenance()
    joint: "JointCovariance | None" = None


class Covariance(Tabular):
    """A covariance matrix, the central values it belongs to, and their names.

    Parameters
    ----------
    matrix
        Square, and symmetric up to rounding. It may be singular or slightly indefinite;
        what needs its inverse then says so. A `Covariance` gives all that is not given here.
    values
        The best fit, in the order of the rows or by name. Without them there is no χ².
    names
        By default x0, x1 and so on.
    centre
        The centre of the Gaussian, if a bound keeps the best fit from it.
    bounds
        (low, high) for each row, or for some by name. None is no bound.
    errors_known
        False for a correlation matrix whose errors are unknown.
    regularization, origin
        For restoring a saved covariance.
    """

    _state: _State

    def __init__(
        self,
        matrix: ArrayLike,
        values: ArrayLike | Mapping[str, float] | None = None,
        names: Iterable[str] | None = None,
        *,
        centre: ArrayLike | Mapping[str, float] | None = None,
        bounds: Any = None,
        errors_known: bool = True,
        regularization: Regularization | None = None,
        origin: Provenance | None = None,
    ) -> None:
        if isinstance(matrix, Covariance):
            new_names = labels(matrix.names if names is None else names, len(matrix))
            state = matrix.rename(dict(zip(matrix.names, new_names, strict=True)))._state
        else:
            square = numbers(matrix, "The covariance")
            if square.ndim != 2 or square.shape[0] != square.shape[1] or not square.size:
                raise InputError(
                    f"A covariance is a square matrix, but the shape is {square.shape}."
                )
            names = labels(names, len(square))
            state = _State(symmetric(square, names), None, names)
        if values is not None:
            best = vector(values, state.names, "The values")
            if origin is None:
                ids = new_ids(state.names, best, state.matrix)
                origin = replace(state.origin.altered(), data_ids=ids, asimov=False)
            state = state._replace(values=best, centre=None, joint=None)
        if centre is not None:
            if state.values is None:
                raise InputError("A centre needs values beside it: the best fit.")
            state = state._replace(centre=vector(centre, state.names, "The centre"), joint=None)
        if bounds is not None:
            state = state._replace(bounds=bounds, joint=None)
        if state.bounds is not None:
            state = state._replace(bounds=checked_bounds(state.bounds, state.names, state.values))
        if regularization and not np.array_equal(regularization.regularized, state.matrix):
            raise InputError("The regularisation report is for another matrix. Leave it out.")
        self.__setstate__(
            state._replace(
                errors_known=bool(errors_known) and state.errors_known,
                regularization=regularization or state.regularization,
                origin=origin or state.origin,
            )
        )

    @classmethod
    def _computed(cls, *state: Any, **named: Any) -> "Covariance":
        """Adopt, without checks or copies, an exactly symmetric matrix that we computed."""
        covariance = cls.__new__(cls)
        covariance.__setstate__(_State(*state, **named))
        return covariance

    def _changed(self, **fields: Any) -> "Covariance":
        return Covariance._computed(*self._state._replace(**fields))

    @classmethod
    def from_root(
        cls,
        root: ArrayLike,
        values: ArrayLike | Mapping[str, float] | None = None,
        names: Iterable[str] | None = None,
    ) -> "Covariance":
        """The covariance A Aᵀ, from a matrix A whose columns are one-sigma shifts."""
        shifts = eigenvalues.checked_root(root)
        return cls(shifts @ shifts.T, values, names)

    def __getstate__(self) -> _State:
        return self._state

    def __setstate__(self, state: _State) -> None:
        for array in (state.matrix, state.values, state.centre, state.bounds):
            if array is not None:
                read_only(array)
        vars(self)["_state"] = state

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(f"A Covariance is immutable. Make a new one to change '{name}'.")

    __delattr__ = __setattr__

    @property
    def matrix(self) -> Array:
        """The covariance, exactly symmetric."""
        return self._state.matrix

    @property
    def values(self) -> Array | None:
        """The best fit; None for a matrix that came alone."""
        return self._state.values

    @property
    def centre(self) -> Array | None:
        """The centre of the Gaussian. It differs from `values` only if they press on a bound."""
        return self._state.values if self._state.centre is None else self._state.centre

    @property
    def bounds(self) -> Array:
        """A row (low, high) for each quantity, infinite where there is no bound."""
        bounds = self._state.bounds
        return read_only(unbounded(len(self))) if bounds is None else bounds

    @cached_property
    def slope(self) -> Array:
        """g = C⁻¹(values − centre): the gradient of −ln L at the best fit."""
        values, centre = self._state.values, self._state.centre
        if values is None or centre is None or np.array_equal(values, centre):
            return read_only(np.zeros(len(self)))
        on_bound = (values[:, None] == self.bounds).any(axis=1)
        return read_only(slope_of(self.matrix, values - centre, on_bound))

    @property
    def pressing(self) -> tuple[str, ...]:
        """The quantities whose best fit presses against a bound."""
        if self._state.values is None or self._state.centre is None:
            return ()
        mask = pressing_rows(self._state.values, self.slope, self.bounds)
        return tuple(compress(self.names, mask))

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each row."""
        return self._state.names

    @property
    def errors_known(self) -> bool:
        """False for a correlation matrix that came without errors."""
        return self._state.errors_known

    @property
    def regularization(self) -> Regularization | None:
        """What `regularize` did to make this covariance, if it did."""
        return self._state.regularization

    @property
    def check(self) -> CheckSummary | None:
        """What a cross-check found, if there was one."""
        return self.origin.check

    @property
    def origin(self) -> Provenance:
        """What the covariance contains."""
        return self._state.origin

    @property
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self.origin.asimov

    @property
    def data_ids(self) -> frozenset[str]:
        """Identifiers of the data that it contains."""
        return self.origin.data_ids

    @property
    def joint(self) -> "JointCovariance | None":
        """The joint covariance that it came from, never regularised; None if there is none."""
        return self._state.joint

    def with_check(self, check: CheckSummary | None) -> "Covariance":
        """The same covariance, carrying the summary of a cross-check."""
        return self._changed(origin=self.origin.checked(check))

    def with_origin(self, **fields: Any) -> "Covariance":
        """The same covariance with some fields of its `origin` replaced."""
        return self._changed(origin=replace(self.origin, **fields))

    def with_joint(self, joint: "JointCovariance | None") -> "Covariance":
        """The same covariance, remembering the joint covariance that it came from."""
        if joint and self.names not in (joint.names, joint.names + joint.nuisance_names):
            raise InputError("The joint covariance is of other quantities than the covariance.")
        return self._changed(joint=joint)

    def with_matrix(self, matrix: Array, report: Regularization | None = None) -> "Covariance":
        """The same measurement with a matrix computed from this one, and the same best fit.

        The slope g at a bound is kept, so the centre becomes x − C g for the new C.
        """
        if len(matrix) != len(self):
            raise InputError(f"The matrix has {len(matrix)} rows for {len(self)} quantities.")
        values, centre = self._state.values, None
        if values is not None and self.slope.any():
            centre = self.centre if matrix is self.matrix else values - matrix @ self.slope
        return self._changed(matrix=matrix, centre=centre, regularization=report)

    def require_errors(self, purpose: str) -> None:
        """Refuse `purpose` for a correlation matrix with unknown errors."""
        if not self.errors_known:
            raise InputError(
                f"This correlation matrix came without central values or errors, which {purpose} "
                "needs. Give `values` and `errors` when loading it."
            )

    def require_values(self, purpose: str) -> Array:
        """The values, or an error that says how to supply them for `purpose`."""
        self.require_errors(purpose)
        if self._state.values is None:
            raise InputError(
                f"This covariance matrix came without central values, which {purpose} needs. "
                "Give `values` when making or loading it."
            )
        return self._state.values

    def require_constraint(self) -> Array:
        """The centre, if the Gaussian around it has its minimum within `bounds` at `values`."""
        values = self.require_values("a constraint")
        if np.count_nonzero(self.slope) > len(self.pressing):
            raise InputError(
                "The best fit presses on a bound that is no limit on any one of these quantities, "
                "so a fit to them would pass it. Use the quantities that they were derived from."
            )
        return values if self._state.centre is None else self._state.centre

    @property
    def unregularized(self) -> "Covariance":
        """The covariance that `regularize` made this one from; itself if there is none."""
        report = self.regularization
        return self if report is None else self.with_matrix(report.original)

    @property
    def errors(self) -> Array:
        """The square roots of the diagonal."""
        return np.sqrt(np.diag(self.matrix))

    @property
    def correlation(self) -> Array:
        """The matrix scaled to a unit diagonal. What has no variance is uncorrelated."""
        correlation, exact = correlation_of(self.matrix), np.flatnonzero(self.errors == 0)
        correlation[exact, :] = correlation[:, exact] = 0.0
        correlation[exact, exact] = 1.0
        return correlation

    @cached_property
    def stability(self) -> float:
        """Z = 1/√(smallest eigenvalue of the correlation matrix).

        It is 1 without correlations, and infinite for a singular or indefinite matrix. The
        larger it is, the more χ² depends on small errors in the correlations.
        """
        require_variances(self.matrix, self.names, "has no stability number")
        return Spectrum.of(self.matrix).stability

    @cached_property
    def _cholesky(self) -> Array:
        return read_only(cholesky_factor(self.matrix, self.names))

    def cholesky(self) -> Array:
        """The lower-triangular L with L Lᵀ = C. A singular or indefinite C is an error."""
        return self._cholesky

    def whiten(self, residuals: ArrayLike) -> Array:
        """L⁻¹ r, for a vector or for each column: unit variance, no correlation."""
        factor, columns = self.cholesky(), numbers(residuals, "The residuals")
        if columns.ndim not in (1, 2) or len(columns) != len(self):
            raise InputError(
                f"The residuals need a row for each of {len(self)} quantities, but their shape "
                f"is {columns.shape}."
            )
        if not columns.size:
            return columns.copy()
        return linalg.solve_triangular(factor, columns, lower=True, check_finite=False)

    def chi2(self, prediction: ArrayLike | Mapping[str, float]) -> float:
        """(c − p)ᵀ C⁻¹ (c − p), for the `centre` c and a prediction p in order or by name.

        For the true p it follows the χ² distribution, also where the best fit presses on a bound.
        There it is not zero at `values`: subtract `chi2(values)` to get the rise of −2 ln L.
        """
        self.require_values("a χ²")
        whitened = self.whiten(self.centre - vector(prediction, self.names, "The prediction"))
        return float(whitened @ whitened)

    def from_sources(self, sources: str | Iterable[str]) -> Array:
        """The part of the matrix that is due to the named nuisance parameters."""
        if self.joint is None or self.joint.names != self.names:
            raise InputError(
                "This covariance does not know its sources of uncertainty. Use a joint covariance "
                "or its .profiled, from a fit, from_shifts or a table of labelled errors."
            )
        return self.joint.from_sources(sources)

    def select(self, names: str | Iterable[str]) -> "Covariance":
        """The covariance of the given names or patterns, in that order.

        The others are profiled, except that one which presses on its bound is held there.
        """
        return changes.selected(self, names)

    def rename(self, mapping: Mapping[str, str]) -> "Covariance":
        """The same covariance with some names replaced, as {old: new}."""
        return changes.relabelled(self, mapping)

    def propagate(self, transform: Transform, names: Iterable[str] | None = None) -> "Covariance":
        """The covariance J C Jᵀ of derived quantities.

        `transform` is the matrix J, or a function of the array of values that returns a number,
        an array or a dict by name. A quantity that presses on its bound is held there, unless the
        derived ones determine it.
        """
        return changes.propagated(self, transform, names)

    def __add__(self, other: object) -> "Covariance":
        """This measurement with the uncertainty of `other` added, matched by name.

        The values are kept, and so is the centre of a quantity that presses on its bound.
        """
        return changes.widened(self, other)

    def add_sources(self, sources: Sources) -> "Covariance":
        """The same measurement with further errors, each fully correlated between the quantities.

        `sources` is as for `JointCovariance.add_sources`. The result remembers them as nuisance
        parameters, along with any that this covariance knows.
        """
        from profilecov.gaussian.joint import JointCovariance

        self.require_errors("adding sources")
        joint = JointCovariance._behind(self).add_sources(sources)
        added = joint.shifts[:, len(joint.nuisance_names) - len(sources) :]
        total = self.with_joint(None) + added @ added.T
        return total._changed(origin=joint.profiled.origin, joint=joint)

    def regularize(
        self,
        threshold: float | None = None,
        *,
        repeat: bool = False,
        blocks: Blocks | None = None,
        max_variance_change: float | None = None,
    ) -> "Covariance":
        """Raise the eigenvalues of the correlation matrix to at least 1/threshold².

        No direction's variance falls, and a matrix with Z ≤ threshold is unchanged. The result
        carries its report in `.regularization`. A covariance whose report shows that it has had
        this regularisation, or a stronger one, is returned as it is.

        Parameters
        ----------
        threshold
            The largest stability number to accept: 4 by default. `math.inf` changes nothing.
        repeat
            Repeat until Z ≤ threshold. One pass leaves Z a little above it.
        blocks
            Regularise each of these by itself and keep all other terms. A block is a name, a
            pattern or a list of them.
        max_variance_change
            In place of a threshold: take the strongest single pass that raises no variance by
            more than this fraction.
        """
        report = eigenvalues.regularization_of(self, threshold, repeat, blocks, max_variance_change)
        return self if report is None else self.with_matrix(report.regularized, report)

    def __getitem__(self, pair: tuple[str, str]) -> float:
        is_pair = isinstance(pair, tuple) and len(pair) == 2
        if not is_pair or not all(isinstance(name, str) for name in pair):
            raise InputError(
                f"An entry is chosen by two names, as in cov['{self.names[0]}', "
                f"'{self.names[-1]}'], not by {pair!r}. Use .matrix for positions, .select() "
                "for a part and .names for the names."
            )
        row, column = positions(pair, self.names, "the covariance")
        return float(self.matrix[row, column])

    def __len__(self) -> int:
        return len(self.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.matrix, dtype) if copy else np.asarray(self.matrix, dtype)

    def __repr__(self) -> str:
        kind = "Covariance" if self.errors_known else "Correlation matrix"
        lacking = ", without central values" * (self._state.values is None)
        return f"<{kind} of {len(self)} quantities{lacking}>"

    def to_dict(self) -> dict[str, Any]:
        """The figures, for JSON."""
        return {
            "names": self.names,
            "values": self._state.values,
            "centre": self.centre,
            "bounds": self.bounds,
            "errors": self.errors if self.errors_known else None,
            "matrix": self.matrix,
            "check": self.check and self.check.to_dict(),
            "regularization": self.regularization and self.regularization.to_dict(),
        }

    def notes(self) -> list[str]:
        """What a reader must know about the values."""
        return value_notes(self)

    def tables(self) -> list[Table]:
        return covariance_tables(self)
