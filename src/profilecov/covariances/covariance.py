"""`Covariance` and `JointCovariance`, each of which can be made from the other.

The joint covariance of measured quantities B and nuisance parameters θ is

    [[C_B + ΔKΔᵀ, ΔK], [KΔᵀ, K]],

for the covariance C_B with θ frozen, the shifts Δ = ∂B/∂θ, and the covariance K of θ. Its first
block is the profiled covariance. docs/method.md derives it.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from profilecov.arrays import Array, numbers, read_only, symmetric, vector
from profilecov.covariances.bounds import checked_bounds, holding, unbounded
from profilecov.covariances.breakdown import STAT, UNRESOLVED, Breakdown, Groups, split_by_source
from profilecov.covariances.changes import Change, Changeable, Sources, shifts_of
from profilecov.covariances.comparison import Comparison
from profilecov.covariances.fit import Fit
from profilecov.covariances.gaussian import Gaussian
from profilecov.covariances.ranking import Ranking
from profilecov.covariances.regularization import checked_root
from profilecov.covariances.regularization_report import Regularization
from profilecov.covariances.square_root import SquareRoot
from profilecov.display import Table, rounded
from profilecov.errors import InputError, checking_options, listing, require_memory
from profilecov.names import Blocks, labels, matching, positions
from profilecov.provenance.priors import NO_PRIORS, Priors
from profilecov.provenance.record import Provenance, new_ids

# A sum of matrices is good to 1e-16, so a variance that differs by this share has been changed.
_CHANGED = 1e-10


@dataclass(init=False, eq=False, repr=False)
class Covariance(Changeable, Gaussian):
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

    Attributes
    ----------
    matrix, names, errors_known
        As given. The matrix is exactly symmetric.
    values, centre
        The best fit and the Gaussian's centre; None for a matrix that came alone.
    bounds
        A row (low, high) for each quantity, infinite where there is no bound.
    regularization
        What `regularize` did to make this covariance, if it did.
    origin
        What it contains: its data, its priors and its verdict.
    joint
        The joint covariance that it came from, never regularised; None if there is none.

    Examples
    --------
    >>> covariance = pc.Covariance([[4, 3], [3, 9]], [10, 20], ["a", "b"])
    >>> covariance.errors
    array([2., 3.])
    >>> round(covariance.chi2({"a": 12, "b": 20}), 3)
    1.333
    >>> covariance.propagate([1, 1], ["sum"]).matrix
    array([[19.]])
    """

    joint: "JointCovariance | None" = None

    @checking_options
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
            made = matrix.rename(dict(zip(matrix.names, new_names, strict=True)))
        else:
            square = numbers(matrix, "The covariance")
            if square.ndim != 2 or square.shape[0] != square.shape[1] or not square.size:
                raise InputError(
                    f"A covariance is a square matrix, but the shape is {square.shape}."
                )
            names = labels(names, len(square))
            made = Covariance._computed(symmetric(square, names), None, names)
        state = made.__getstate__()
        if values is not None:
            state["values"] = state["centre"] = best = vector(values, made.names, "The values")
            if origin is None:
                ids = new_ids(made.names, best, made.matrix)
                origin = replace(made.origin.altered(), data_ids=ids, asimov=False)
        if centre is not None:
            if state["values"] is None:
                raise InputError("A centre needs values beside it: the best fit.")
            state["centre"] = vector(centre, made.names, "The centre")
        if bounds is not None or np.isfinite(made.bounds).any():
            given = made.bounds if bounds is None else bounds
            state["bounds"] = checked_bounds(given, made.names, state["values"])
        if not (values is None and centre is None and bounds is None):
            state["joint"] = None
        if regularization and not np.array_equal(regularization.regularized, made.matrix):
            raise InputError("The regularisation report is for another matrix. Leave it out.")
        state["errors_known"] = bool(errors_known) and made.errors_known
        state["regularization"] = regularization or made.regularization
        self.__setstate__(state | {"origin": origin or made.origin})

    @classmethod
    @checking_options
    def from_root(
        cls,
        root: ArrayLike,
        values: ArrayLike | Mapping[str, float] | None = None,
        names: Iterable[str] | None = None,
    ) -> "Covariance":
        """The covariance A Aᵀ, from a matrix A whose columns are one-sigma shifts."""
        shifts = checked_root(root)
        return cls(shifts @ shifts.T, values, names)

    @property
    def _stat(self) -> Gaussian:
        return self

    _total = _stat

    def _scaled(self, factors: Array, **changed: Any) -> "Covariance":
        """The same in other units, with its report and its intervals, but no joint covariance."""
        factor, squares = (
            dict(zip(self.names, factors.tolist(), strict=True)),
            np.outer(factors, factors),
        )
        matrix, report, origin = self.matrix * squares, self.regularization, self.origin
        if report:
            scales = None if report.scales is None else report.scales * np.abs(factors)
            original = report.original * squares
            report = replace(report, original=original, regularized=matrix, scales=scales)
        if rescaled := [name for name in factor if factor[name] != 1]:
            origin = replace(
                origin.folded(rescaled), check=self.check and self.check.scaled(factor)
            )
        parts: dict[str, Any] = {
            "values": None if self.values is None else self.values * factors,
            "centre": None if self.centre is None else self.centre * factors,
            "bounds": self.bounds * np.where(factors > 0, factors, 1.0)[:, None],
            "errors_known": self.errors_known,
            "origin": origin,
        }
        return Covariance(matrix, names=self.names, regularization=report, **parts | changed)

    def _after(self, change: Change) -> "Covariance":
        joint = None
        if self.joint and (self.joint.names == self.names or change.renames is not None):
            # A new name may be that of a nuisance parameter, which only the joint one forbids.
            with suppress(InputError):
                joint = self.joint._after(change)
        return change.applied(self)._with_joint(joint)

    def _with_joint(self, joint: "JointCovariance | None") -> "Covariance":
        """The same covariance, remembering the joint covariance that it came from."""
        if joint and self.names not in (joint.names, joint.names + joint.nuisance_names):
            raise InputError("The joint covariance is of other quantities than the covariance.")
        return self._changed(joint=joint)

    def from_sources(self, sources: str | Iterable[str]) -> Array:
        """The part of the matrix that is due to the named nuisance parameters."""
        if self.joint is None or self.joint.names != self.names:
            raise InputError(
                "This covariance does not know its sources of uncertainty. Use a joint covariance "
                "or its .profiled, from a fit, from_shifts or a table of labelled errors."
            )
        return self.joint.from_sources(sources)

    def add_sources(self, sources: Sources) -> "Covariance":
        """The same measurement with further errors, each fully correlated between the quantities.

        `sources` is as for `JointCovariance.add_sources`. The result remembers them as nuisance
        parameters, along with any that this covariance knows.
        """
        self._require_errors("adding sources")
        joint = JointCovariance._behind(self).add_sources(sources)
        added = joint.shifts[:, len(joint.nuisance_names) - len(sources) :]
        total = self._with_joint(None) + added @ added.T
        return total._changed(origin=joint.profiled.origin, joint=joint)


@dataclass(frozen=True, eq=False, repr=False)
class JointCovariance(Changeable):
    """The covariance of the parameters of interest and the nuisance parameters.

    With B for the former and θ for the latter, the measurement sees B − Δθ with covariance C_B,
    while θ has covariance K.

    Make one with `from_shifts`, `from_pyhf`, `from_minuit` or `load`.

    Attributes
    ----------
    stat
        C_B, the covariance of the parameters of interest with the nuisance parameters frozen.
    shifts
        Δ = ∂B/∂θ, with a row for each parameter of interest and a column for each nuisance
        parameter.
    nuisance_names, nuisance_values, nuisance_root
        The nuisance parameters, their best fit, and a square root of K.
    origin
        What it contains: its data, its priors and its verdict.
    fit
        The fit it came from, if any.
    notes
        What else a reader of the result should know.
    inherited
        The covariance of the parameters of interest with whatever else has a constraint term: a
        formula, or a quantity that was left out or replaced.
    compatibility
        After `combine`, how well the measurements agree.
    nuisance_bounds
        A row (low, high) for each nuisance parameter; None if there are no bounds.

    Examples
    --------
    >>> stat = pc.Covariance([[9, 0], [0, 9]], [100, 200], ["a", "b"])
    >>> joint = pc.JointCovariance.from_shifts(stat, {"lumi": [4, 8]})
    >>> joint.profiled.matrix
    array([[25., 32.],
           [32., 73.]])
    >>> joint.breakdown().errors["lumi"]
    array([4., 8.])
    """

    stat: Covariance
    shifts: Array
    nuisance_names: tuple[str, ...]
    nuisance_values: Array
    nuisance_root: SquareRoot
    origin: Provenance
    fit: Fit | None = None
    notes: tuple[str, ...] = ()
    inherited: Mapping[str, Array] | None = None
    compatibility: Comparison | None = None
    nuisance_bounds: Array | None = None

    def __post_init__(self) -> None:
        # One memory layout gives one order of summation, so a loaded copy agrees to the last bit.
        object.__setattr__(self, "shifts", np.ascontiguousarray(self.shifts))
        super().__post_init__()
        if both := set(self.names).intersection(self.nuisance_names):
            raise InputError(
                f"{listing(sorted(both))} would name both a measured quantity and a nuisance "
                "parameter. Rename one of them."
            )
        nuisances = self.origin.nuisances.intersection(self.names).union(self.nuisance_names)
        per_bin = (self.priors or NO_PRIORS).per_bin_names
        origin = replace(self.origin, nuisances=nuisances, per_bin=per_bin)
        object.__setattr__(self, "origin", origin)
        object.__setattr__(self, "stat", self.stat._changed(origin=origin.frozen(self.names)))

    @classmethod
    def _behind(cls, covariance: Covariance) -> "JointCovariance":
        """The joint covariance whose total is `covariance`, with all the sources that it knows."""
        joint = covariance.joint
        if joint is not None and joint.names == covariance.names:
            excess = joint._excess_of(covariance)
            return joint if excess is None else joint + excess
        origin = replace(covariance.origin, is_statistical=bool(covariance.origin.is_statistical))
        no_shifts, none = np.zeros((len(covariance), 0)), np.zeros(0)
        return cls(
            covariance._with_joint(None), no_shifts, (), none, SquareRoot.diagonal(none), origin
        )

    def _excess_of(self, covariance: Covariance) -> Array | None:
        """What regularising has added to `profiled` to give `covariance`; None if only rounding."""
        excess = covariance.matrix - self.profiled.matrix
        return excess if (np.diag(excess) > _CHANGED * np.diag(covariance.matrix)).any() else None

    @classmethod
    @checking_options
    def from_shifts(
        cls,
        stat: Covariance | ArrayLike,
        shifts: ArrayLike | Mapping[str, ArrayLike],
        *,
        nuisances: Iterable[str] | None = None,
        kappa: ArrayLike = 1.0,
    ) -> "JointCovariance":
        """Build the joint covariance from a statistical covariance and shifts, with no fit.

        Parameters
        ----------
        stat
            The covariance of the parameters of interest with the nuisance parameters frozen. One
            that is known to hold systematic errors, as from a fit or a table, keeps them as such.
        shifts
            How far each parameter of interest moves when one nuisance parameter moves by its prior
            width: a matrix with a column for each, a single column, or a dict of columns by name.
        nuisances
            The names of the nuisance parameters; by default theta0, theta1 and so on.
        kappa
            The error of each nuisance parameter, or of all: 1 if only its prior constrains it, and
            less if data do too.
        """
        if not isinstance(stat, Covariance):
            stat = Covariance(stat)
        stat._require_errors("a joint covariance")
        if isinstance(shifts, Mapping):
            nuisances = list(shifts) if nuisances is None else labels(nuisances, len(shifts))
            positions(nuisances, list(shifts), "the shifts")
            columns = [vector(shifts[name], stat.names, f"Shift '{name}'") for name in nuisances]
            shifts = np.reshape(columns, (-1, len(stat))).T
        delta = numbers(shifts, "The shifts")
        if delta.ndim < 2 and delta.size % len(stat) == 0 and len(stat) in (1, delta.size):
            delta = delta.reshape(len(stat), -1)
        if delta.ndim != 2 or len(delta) != len(stat):
            raise InputError(
                f"The shifts need a row for each of {len(stat)} measured quantities and a column "
                f"for each nuisance parameter, but their shape is {delta.shape}."
            )
        names = labels(nuisances, delta.shape[1], "theta")
        errors = vector(np.full(len(names), kappa) if np.ndim(kappa) == 0 else kappa, names, "κ")
        if np.any(errors <= 0):
            raise InputError(
                f"κ of '{names[errors.argmin()]}' is {errors.min():g}, but an error must be "
                "positive. Leave the shift out to freeze that parameter."
            )
        if stat.origin.is_statistical is None:
            stat = stat._with_origin(is_statistical=True)
        earlier = cls._behind(stat)
        joint = earlier._extended(names, delta, errors)
        # The slope at a bound is the same whether the nuisance parameters are frozen or fitted.
        return replace(joint, stat=earlier.stat) if stat.origin.is_statistical else joint

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the parameters of interest."""
        return self.stat.names

    @property
    def values(self) -> Array | None:
        """The best fit of the parameters of interest; None if `stat` has no values."""
        return self.stat.values

    @property
    def errors(self) -> Array:
        """The total errors of the parameters of interest: those of `profiled`."""
        return self.profiled.errors

    @property
    def centre(self) -> Array | None:
        """The centre of the Gaussian. It differs from `values` only at a bound."""
        return self.profiled.centre

    @property
    def nuisance_centre(self) -> Array:
        """The Gaussian's centre in the nuisance parameters: their best fit, except at a bound."""
        slope = self.stat.slope
        return self.nuisance_values - (slope @ self.cross_covariance if slope.any() else 0.0)

    @property
    def bounds(self) -> Array:
        """A row (low, high) for each parameter of interest, infinite where there is no bound."""
        return self.stat.bounds

    @property
    def _nuisance_bounds(self) -> Array:
        known = self.nuisance_bounds
        return unbounded(len(self.nuisance_names)) if known is None else known

    @property
    def priors(self) -> Priors | None:
        """The constraint terms that the covariance includes; None if they are not known."""
        return self.origin.priors

    @property
    def kept_apart(self) -> Mapping[str, str] | None:
        """After `combine`, the original name behind each generated one."""
        return self.origin.kept_apart or None

    @property
    def sources_known(self) -> bool:
        """False if `stat` includes systematic errors, as after combining plain covariances."""
        return bool(self.origin.is_statistical)

    @cached_property
    def _systematic_root(self) -> Array:
        """ΔR, with R Rᵀ = K."""
        return self.nuisance_root.mapped(self.shifts)

    @cached_property
    def cross_covariance(self) -> Array:
        """The covariance ΔK of each parameter of interest with each nuisance parameter."""
        return read_only(self.nuisance_root.covariance_with(self._systematic_root))

    @cached_property
    def nuisance_errors(self) -> Array:
        """The errors of the nuisance parameters, found without forming their covariance."""
        return read_only(np.sqrt(self.nuisance_root.variances()))

    @cached_property
    def profiled(self) -> Covariance:
        """The covariance of the parameters of interest with the nuisance parameters profiled.

        It is the inverse of `profiled_hessian`, which by Woodbury's identity is C_B + ΔKΔᵀ. This
        form subtracts nothing, so it keeps its digits when systematics dominate.
        """
        count = len(self.names)
        require_memory(3 * count**2, f"The covariance of {count} quantities", "Select fewer.")
        matrix = self.stat.matrix + self._systematic_root @ self._systematic_root.T
        profiled = self.stat._with_matrix(matrix)
        return profiled._changed(origin=self._shareable.restricted(self.names), joint=self._twin())

    @property
    def _shareable(self) -> Provenance:
        """Its record for use with others, to whom an `inherited` prior is part of its data."""
        if not self.inherited:
            return self.origin
        return replace(self.origin.folded(self.inherited), is_statistical=False)

    def _twin(self) -> "JointCovariance":
        """An equal for a kept result to point back to. A cycle would hold on to large arrays."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    @cached_property
    def profiled_hessian(self) -> Array:
        """The Hessian of −ln L after profiling: H_B − H_BΔ (K⁻¹ + ΔᵀH_BΔ)⁻¹ ΔᵀH_B.

        With C_B = L Lᵀ and M = L⁻¹ΔR this is L⁻ᵀ (1 + M Mᵀ)⁻¹ L⁻¹. The middle factor comes from a
        QR decomposition of [M | 1]ᵀ, which avoids both the subtraction and squaring M.
        """
        whitening, shifts = np.eye(len(self.names)), self._systematic_root
        try:
            whitening, shifts = self.stat.whiten(whitening), self.stat.whiten(shifts)
        except InputError:
            # With a singular C_B there is no H_B to update, but the sum may have an inverse.
            factor = self.profiled.whiten(whitening)
        else:
            upper = np.linalg.qr(np.vstack([shifts.T, np.eye(len(whitening))]), mode="r")
            factor = linalg.solve_triangular(upper, whitening, trans="T")
        return read_only(factor.T @ factor)

    @cached_property
    def nuisance(self) -> Covariance:
        """The covariance K of the nuisance parameters."""
        return Covariance._computed(
            self.nuisance_root.matrix(),
            self.nuisance_values,
            self.nuisance_names,
            bounds=self.nuisance_bounds,
            origin=replace(
                self._shareable.restricted(self.nuisance_names), is_statistical=False, check=None
            ),
        )

    @cached_property
    def full(self) -> Covariance:
        """The covariance of all parameters, with those of interest first.

        It is [[C_B + ΔKΔᵀ, ΔK], [KΔᵀ, K]].
        """
        names = self.names + self.nuisance_names
        require_memory(
            3 * len(names) ** 2,
            f"The full covariance of {len(names)} parameters",
            "Use .profiled, .stat, .cross_covariance or .ranking(), which do without it.",
        )
        split, matrix = len(self.names), np.empty((len(names), len(names)))
        matrix[:split, :split] = self.profiled.matrix
        matrix[:split, split:] = self.cross_covariance
        matrix[split:, :split] = self.cross_covariance.T
        matrix[split:, split:] = self.nuisance_root.matrix()
        values = centre = None
        if self.values is not None:
            values = np.concatenate([self.values, self.nuisance_values])
            if self.stat.slope.any():
                centre = values - matrix[:, :split] @ self.stat.slope
        return Covariance._computed(
            matrix,
            values,
            names,
            centre=centre,
            bounds=np.vstack([self.bounds, self._nuisance_bounds]),
            origin=replace(
                self._shareable.restricted(names),
                is_statistical=self.profiled.origin.is_statistical,
            ),
            joint=self._twin(),
        )

    def _covariance_with(self, parameters: Iterable[str]) -> Array:
        """The covariance of each B with the named parameters."""
        inherited = self.inherited or {}
        columns = np.column_stack(
            [self.profiled.matrix, self.cross_covariance, *inherited.values()]
        )
        names = (*self.names, *self.nuisance_names, *inherited)
        return columns[:, positions(parameters, names)]

    @checking_options
    def breakdown(self, groups: Groups | None = None) -> Breakdown:
        """Split the profiled covariance by source, with no refit.

        `groups` maps a group's name to the names or patterns of its parameters. Constrained
        parameters in no group make up "other". By default each is a group of its own.
        """
        if self.priors is None:
            raise InputError(
                "The constraint terms of this fit are not known, so the data's share cannot be "
                "told from theirs. List them in from_minuit(priors=...)."
            )
        return split_by_source(
            self.profiled,
            self.priors,
            self._covariance_with(self.priors.names),
            self.nuisance_names,
            partial(self.nuisance_root.explained, self._systematic_root),
            groups,
            STAT if self.sources_known else UNRESOLVED,
        )

    def from_sources(self, sources: str | Iterable[str]) -> Array:
        """The part of the profiled covariance that vanishes when these sources are frozen."""
        names, groups = self.nuisance_names, (self.priors or NO_PRIORS).groups
        named = {names[row] for row in matching(sources, names, "source of uncertainty")}
        # A source of a table may have a second parameter, in a group of its name.
        rows = np.flatnonzero([name in named or groups.get(name) in named for name in names])
        return self.nuisance_root.explained(self._systematic_root, rows)

    @cached_property
    def systematic_errors(self) -> Array | None:
        """The errors from the constraints that act on several bins, as in `breakdown`.

        Among several quantities, a constraint that moves only one is uncorrelated, and does not
        count. The result is None if the constraint terms are not known.
        """
        if self.priors is None or not self.sources_known:
            return None
        cross = self._covariance_with(self.priors.names)
        moves_several = np.count_nonzero(cross, axis=0) >= min(2, len(self.names))
        cross = cross * (~self.priors.per_bin & moves_several)
        variances = np.einsum("ij,ji->i", cross, self.priors.precision() @ cross.T)
        return read_only(np.sqrt(np.maximum(variances, 0.0)))

    @checking_options
    def regularize(
        self,
        threshold: float | None = None,
        *,
        repeat: bool = False,
        blocks: Blocks | None = None,
        max_variance_change: float | None = None,
    ) -> Covariance:
        """The profiled covariance, guarded against mistakes in how its systematics are correlated.

        With D_s the `systematic_errors` and D_s C⁻¹ D_s = Σ μ_k v_k v_kᵀ, the result is
        C + Σ (1/z² − 1/μ_k) D_s v_k v_kᵀ D_s over the modes with μ_k > z². Statistical correlations
        are exact, and are left alone. If the sources are not known, this is
        `Covariance.regularize`, which also describes the arguments.
        """
        arguments = threshold, repeat, blocks, max_variance_change
        return self.profiled._regularized(*arguments, scales=self.systematic_errors)

    def _prior_of_nuisances(self) -> tuple[Array, Array]:
        """The prior centre and width of each θ; NaN where it has no constraint."""
        priors = self.priors or NO_PRIORS
        row_of = {name: row for row, name in enumerate(priors.names)}
        rows = [row_of.get(name, -1) for name in self.nuisance_names]
        return np.append(priors.centres, np.nan)[rows], np.append(priors.widths, np.nan)[rows]

    def ranking(self) -> Ranking:
        """Each nuisance parameter's pull, constraint and linear impact, with no refit."""
        centres, widths = self._prior_of_nuisances()
        return Ranking(
            self.profiled,
            self.nuisance_names,
            pulls=(self.nuisance_values - centres) / widths,
            kappas=self.nuisance_errors / widths,
            impacts=self.cross_covariance / self.nuisance_errors,
            room=(self._nuisance_bounds - self.nuisance_values[:, None])
            / self.nuisance_errors[:, None],
            asimov=self.asimov,
        )

    @checking_options
    def compare(self, prediction: ArrayLike | Mapping[str, float], fitted: int = 0) -> Comparison:
        """χ² against a prediction, and where the nuisance parameters go to accommodate it.

        Profiled at the prediction p, the nuisance parameters sit at θ̂ + KΔᵀ (C_B + ΔKΔᵀ)⁻¹ (p − B̂).
        `fitted` is the number of the prediction's parameters that were fitted to this measurement.
        """
        self.stat._require_values("a χ²")
        if not isinstance(fitted, Integral) or not 0 <= fitted <= len(self.names):
            raise InputError(
                f"The number of fitted parameters must be a whole number from 0 to "
                f"{len(self.names)}, the number of quantities, not {fitted}."
            )
        predicted = vector(prediction, self.names, "The prediction")
        residual = self.profiled.whiten(predicted - self.centre)
        cross = self.profiled.whiten(self.cross_covariance)
        variances = self.nuisance_errors**2 - np.einsum("ij,ij->j", cross, cross)
        centres, widths = self._prior_of_nuisances()
        return Comparison(
            chi2=float(residual @ residual),
            ndf=len(self.names) - int(fitted),
            nuisance_names=self.nuisance_names,
            pulls=(self.nuisance_centre + residual @ cross - centres) / widths,
            kappas=np.sqrt(np.maximum(variances, 0.0)) / widths,
            asimov=self.asimov,
        )

    def chi2(self, prediction: ArrayLike | Mapping[str, float]) -> float:
        """χ² against a prediction, with the nuisance parameters profiled."""
        return self.profiled.chi2(prediction)

    @property
    def _stat(self) -> Gaussian:
        return self.stat

    @property
    def _total(self) -> Gaussian:
        return self.profiled

    @property
    def _every_name(self) -> tuple[str, ...]:
        return self.names + self.nuisance_names

    def _after(self, change: Change) -> "JointCovariance":
        """J carries the shifts along. The θ and their priors stay."""
        source, stat = self._holding(change.held), change.applied(self.stat)
        origin, inherited, renames = self.origin, self.inherited or {}, change.renames or {}
        if (kept := change.kept(self.names)) is not None:
            inherited = {name: change(own) for name, own in source._inheritance(kept).items()}
            origin = self._keeping(kept)
        if change.derived:
            origin = replace(origin.altered(), qualifiers={})
        if added := change.added:
            origin = replace(origin.widened(added.names, added.origin), priors=self.priors)
            if self.stat.slope.any():
                stat = stat._with_slope(change.applied(self.profiled).slope)
        if renames:
            # A prior whose quantity is gone must not be taken for that of its new namesake.
            earlier = {name: f"{name} (earlier)" for name in inherited if name in renames.values()}
            origin = origin.renamed(earlier, self.names).renamed(renames, self.names)
            inherited = {(renames | earlier).get(name, name): c for name, c in inherited.items()}
        return replace(
            source,
            stat=stat,
            shifts=change(source.shifts),
            nuisance_names=change.renamed(self.nuisance_names),
            inherited=inherited or None,
            origin=origin,
        )

    def _extended(self, names: Sequence[str], shifts: Array, errors: Array) -> "JointCovariance":
        """With further θ that are independent of all else, and have these shifts and errors."""
        if taken := sorted(self.origin.hidden.union(self.nuisance_names).intersection(names)):
            raise InputError(
                f"The measurement already contains {listing(taken)}. To add to that uncertainty, "
                "give the new source another name."
            )
        moved = [name for name, row in zip(self.names, shifts, strict=True) if row.any()]
        # A prior on a quantity that is now shifted is one on what the quantity was before.
        inherited = self._inheritance(set(self.names).difference(moved))
        # Data only narrow a prior, so an error above 1 is itself the prior's width.
        widths = dict(zip(names, np.maximum(errors, 1.0).tolist(), strict=True))
        stat, bounds = self.stat, self.nuisance_bounds
        if stat.slope.any():
            wider = self.profiled.matrix + (shifts * errors) @ (shifts * errors).T
            stat = stat._with_slope(self.profiled._widened(wider).slope)
        return replace(
            self,
            stat=stat,
            shifts=np.hstack([self.shifts, shifts]),
            nuisance_names=(*self.nuisance_names, *names),
            nuisance_values=np.pad(self.nuisance_values, (0, len(names))),
            nuisance_root=self.nuisance_root.extended(errors),
            nuisance_bounds=None if bounds is None else np.vstack([bounds, unbounded(len(names))]),
            origin=replace(
                self.origin.altered(), priors=self.priors and self.priors.with_normal(widths)
            ),
            inherited=inherited or None,
        )

    def _keeping(self, names: Iterable[str]) -> Provenance:
        """The record with only these B. The priors stay, for a breakdown to tell their share."""
        origin = self.origin
        kept = origin.constrained.union(names, self.nuisance_names, origin.from_inputs)
        check = origin.check and origin.check.restricted({name: name for name in names})
        return replace(
            origin.restricted(kept),
            priors=self.priors,
            is_statistical=origin.is_statistical,
            check=check,
        )

    def _inheritance(self, kept: Iterable[str]) -> dict[str, Array]:
        """The covariance of B with all that has a constraint term, and is neither θ nor `kept`."""
        earlier = sorted(set((self.priors or NO_PRIORS).names) - {*self.nuisance_names, *kept})
        if not earlier:
            return {}
        return dict(zip(earlier, self._covariance_with(earlier).T, strict=True))

    def _holding(self, rows: Sequence[int]) -> "JointCovariance":
        """With some B held at their best fit, which tells about θ as a measurement would."""
        if not rows:
            return self
        rows, stat, cut = list(rows), self.stat.matrix, np.ix_(rows, rows)
        factor = np.linalg.cholesky(stat[cut])
        seen = np.linalg.solve(factor, self.shifts[rows])
        shifts = self.shifts - np.linalg.solve(factor, stat[rows]).T @ seen
        shifts[rows] = 0.0
        inherited = {
            name: column
            - self.profiled.matrix[:, rows]
            @ np.linalg.solve(self.profiled.matrix[cut], column[rows])
            for name, column in (self.inherited or {}).items()
        }
        note = f"Held at a bound and left out: {listing(self.names[row] for row in rows)}."
        return replace(
            self,
            stat=self.stat._with_matrix(holding(stat, rows)),
            shifts=shifts,
            nuisance_root=self.nuisance_root.narrowed(seen),
            inherited=inherited or None,
            notes=(*self.notes, note),
        )

    def add_sources(self, sources: Sources) -> "JointCovariance":
        """The same measurement with further errors, each a new nuisance parameter.

        `sources` maps each new name to how far the quantities move at 1σ: one shift for all, a
        list, or a dict by name for only some. A shift is a number, or a percentage of the value
        such as "2.6%".
        """
        shifts = shifts_of(sources, self.names, self.values)
        return self._extended(list(sources), shifts, np.ones(len(sources)))

    def _figures(self) -> dict[str, Any]:
        return {
            **self._attributes("names", "values", "centre", "bounds", "errors"),
            "stat_errors": self.stat.errors,
            "profiled": self.profiled.matrix,
            "stat": self.stat.matrix,
            **self._attributes("fit", "notes", "compatibility"),
        }

    def tables(self) -> list[Table]:
        """The values with their statistical and total errors."""
        values = np.full(len(self.names), np.nan) if self.values is None else self.values
        rows = [
            (name, rounded(value, total), rounded(stat, total), rounded(total, total))
            for name, value, stat, total in zip(
                self.names, values, self.stat.errors, self.profiled.errors, strict=True
            )
        ]
        notes = [
            _stat_note(len(self.nuisance_names)),
            *(self.fit.notes() if self.fit else ()),
            *self.profiled.notes(),
            *self.notes,
        ]
        if not self.sources_known:
            notes.insert(1, "Here stat includes systematic errors that have no nuisance parameter.")
        if self.check and not self.check.intervals68:
            notes.append(self.check.sentence())
        if self.compatibility is not None and self.compatibility.ndf:
            notes.append(f"Compatibility: {self.compatibility._sentence()}")
        return [Table("Measured quantities", ("name", "value", "stat", "total"), rows, notes)]

    def __repr__(self) -> str:
        return (
            f"<JointCovariance of {listing(self.names, 3)} with "
            f"{len(self.nuisance_names)} nuisance parameters>"
        )


def _stat_note(count: int) -> str:
    return {
        0: "There are no nuisance parameters, so stat is the total.",
        1: "stat freezes the nuisance parameter; total frees it.",
        2: "stat freezes both nuisance parameters; total frees them.",
    }.get(count, f"stat freezes all {count} nuisance parameters; total frees them.")
