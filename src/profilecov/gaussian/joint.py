"""The joint covariance of measured quantities B and nuisance parameters θ."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from profilecov.arrays import Array, numbers, read_only, vector
from profilecov.display import Table, Tabular
from profilecov.errors import InputError, listing, require_memory
from profilecov.gaussian.algebra.bounds import unbounded
from profilecov.gaussian.algebra.square_root import SquareRoot
from profilecov.gaussian.changes import joint as changes
from profilecov.gaussian.changes.propagation import Derivation, Transform, derive
from profilecov.gaussian.changes.sources import Sources, shifts_of
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.regularization.blocks import Blocks
from profilecov.gaussian.regularization.eigenvalues import regularization_of
from profilecov.gaussian.summaries.breakdown import (
    STAT,
    UNRESOLVED,
    Breakdown,
    Groups,
    split_by_source,
)
from profilecov.gaussian.summaries.comparison import Comparison
from profilecov.gaussian.summaries.fit import Fit
from profilecov.gaussian.summaries.ranking import Ranking
from profilecov.gaussian.summaries.tables import joint_tables
from profilecov.names import labels, matching, positions
from profilecov.provenance.priors import NO_PRIORS, Priors
from profilecov.provenance.record import Provenance
from profilecov.provenance.verdict import CheckSummary


@dataclass(frozen=True, eq=False, repr=False)
class JointCovariance(Tabular):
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
        object.__setattr__(self, "shifts", read_only(np.ascontiguousarray(self.shifts)))
        read_only(self.nuisance_values)
        if self.nuisance_bounds is not None:
            read_only(self.nuisance_bounds)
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

    def __reduce__(self) -> tuple[Any, ...]:
        # Going through the constructor locks the arrays again, and leaves the caches behind.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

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
            covariance.with_joint(None), no_shifts, (), none, SquareRoot.diagonal(none), origin
        )

    def _excess_of(self, covariance: Covariance) -> Array | None:
        """What regularising has added to `profiled` to give `covariance`; None if only rounding."""
        excess = covariance.matrix - self.profiled.matrix
        return excess if (np.diag(excess) > 1e-10 * np.diag(covariance.matrix)).any() else None

    @classmethod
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
        stat.require_errors("a joint covariance")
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
            stat = stat.with_origin(is_statistical=True)
        earlier = cls._behind(stat)
        joint = changes.extended(earlier, names, delta, errors)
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
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self.origin.asimov

    @property
    def data_ids(self) -> frozenset[str]:
        """Identifiers of the data that it contains."""
        return self.origin.data_ids

    @property
    def priors(self) -> Priors | None:
        """The constraint terms that the covariance includes; None if they are not known."""
        return self.origin.priors

    @property
    def check(self) -> CheckSummary | None:
        """What a cross-check found, if there was one."""
        return self.origin.check

    @property
    def kept_apart(self) -> Mapping[str, str] | None:
        """After `combine`, the original name behind each generated one."""
        return self.origin.kept_apart or None

    @property
    def sources_known(self) -> bool:
        """False if `stat` includes systematic errors, as after combining plain covariances."""
        return bool(self.origin.is_statistical)

    def with_origin(self, **fields: Any) -> "JointCovariance":
        """The same joint covariance with some fields of its `origin` replaced."""
        return replace(self, origin=replace(self.origin, **fields))

    def with_check(self, check: CheckSummary | None) -> "JointCovariance":
        """The same joint covariance, carrying the summary of a cross-check."""
        return replace(self, origin=self.origin.checked(check))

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
        profiled = self.stat.with_matrix(matrix)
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
        profiled, scales = self.profiled, self.systematic_errors
        report = regularization_of(profiled, threshold, repeat, blocks, max_variance_change, scales)
        return profiled if report is None else profiled.with_matrix(report.regularized, report)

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

    def compare(self, prediction: ArrayLike | Mapping[str, float], fitted: int = 0) -> Comparison:
        """χ² against a prediction, and where the nuisance parameters go to accommodate it.

        Profiled at the prediction p, the nuisance parameters sit at θ̂ + KΔᵀ (C_B + ΔKΔᵀ)⁻¹ (p − B̂).
        `fitted` is the number of the prediction's parameters that were fitted to this measurement.
        """
        self.stat.require_values("a χ²")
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

    def propagate(
        self, transform: Transform, names: Iterable[str] | None = None
    ) -> "JointCovariance":
        """Replace the parameters of interest by derived quantities, keeping all correlations.

        `transform` is a matrix, or a function of the array of values that returns a number, an
        array or a dict by name.
        """
        return self._derived(derive(self.profiled, transform, names))

    def _derived(self, derivation: Derivation) -> "JointCovariance":
        return changes.derived(self, derivation)

    def select(self, names: str | Iterable[str]) -> "JointCovariance":
        """Keep the parameters of interest with the given names or patterns, in that order.

        The others are profiled, except that one which presses on its bound is held there. All
        nuisance parameters are kept.
        """
        return changes.selected(self, names)

    def rename(self, mapping: Mapping[str, str]) -> "JointCovariance":
        """The same joint covariance with some names of any kind replaced, as {old: new}."""
        return changes.relabelled(self, mapping)

    def __add__(self, other: object) -> "JointCovariance":
        """This measurement with the uncertainty of the covariance `other` added to `stat`."""
        return changes.widened(self, other)

    def add_sources(self, sources: Sources) -> "JointCovariance":
        """The same measurement with further errors, each a new nuisance parameter.

        `sources` maps each new name to how far the quantities move at 1σ: one shift for all, a
        list, or a dict by name for only some. A shift is a number, or a percentage of the value
        such as "2.6%".
        """
        shifts = shifts_of(sources, self.names, self.values)
        return changes.extended(self, list(sources), shifts, np.ones(len(sources)))

    def to_dict(self) -> dict[str, Any]:
        """The figures of the parameters of interest, for JSON. `save` keeps the rest too."""
        return {
            "names": self.names,
            "values": self.values,
            "centre": self.centre,
            "bounds": self.bounds,
            "errors": self.profiled.errors,
            "stat_errors": self.stat.errors,
            "profiled": self.profiled.matrix,
            "stat": self.stat.matrix,
            "fit": self.fit and self.fit.to_dict(),
            "notes": self.notes,
            "compatibility": self.compatibility and self.compatibility.to_dict(),
        }

    def __repr__(self) -> str:
        return (
            f"<JointCovariance of {listing(self.names, 3)} with "
            f"{len(self.nuisance_names)} nuisance parameters>"
        )

    def tables(self) -> list[Table]:
        return joint_tables(self)
