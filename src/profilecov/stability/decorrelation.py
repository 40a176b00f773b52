"""Loosening a systematic's correlation between groups of points, at constant variance.

The idea is that of Harland-Lang, Martin and Thorne, arXiv:1711.05757.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from profilecov.arrays import Array, read_only
from profilecov.covariances.covariance import JointCovariance
from profilecov.covariances.regularization_report import figure
from profilecov.display import Table
from profilecov.errors import InputError, checking_options, listing
from profilecov.names import Blocks, Patterns, disjoint_rows, labels, matching
from profilecov.provenance.priors import Priors
from profilecov.provenance.record import Provenance
from profilecov.results import Result
from profilecov.stability.arguments import Prediction, chi2_or_nan, predicted_values

# A correlation that is only rounding. Those after a fit are far larger.
_UNCORRELATED = 1e-10


@dataclass(frozen=True, eq=False, repr=False)
class DecorrelationRanking(Result):
    """Z and χ² with each systematic decorrelated by itself, largest effect first.

    The order is by the change in χ² if there is a prediction, otherwise by that in Z. The χ²
    are None without a prediction, and NaN where the covariance has no inverse.
    """

    names: tuple[str, ...]
    stability: Array
    chi2: Array | None
    stability_before: float
    chi2_before: float | None
    ndf: int
    correlation: float
    asimov: bool = False

    def __repr__(self) -> str:
        return f"<DecorrelationRanking of {len(self.names)} systematics>"

    def tables(self) -> list[Table]:
        columns = {"systematic": self.names, "Z": tuple(map(figure, self.stability))}
        note = f"With none decorrelated, Z = {figure(self.stability_before)}"
        if self.chi2 is not None and self.chi2_before is not None:
            columns["χ²"] = tuple(figure(chi2, ".2f") for chi2 in self.chi2)
            columns["change"] = tuple(figure(chi2 - self.chi2_before, "+.2f") for chi2 in self.chi2)
            note += f" and χ² = {figure(self.chi2_before, '.2f')} for N = {self.ndf}"
        title = f"Each systematic at correlation {self.correlation:g} between groups"
        return [
            Table(title, list(columns), list(zip(*columns.values(), strict=True)), [f"{note}."])
        ]


@checking_options
def decorrelate(
    joint: JointCovariance,
    systematics: Patterns,
    groups: Blocks | None = None,
    *,
    correlation: float = 0.0,
) -> JointCovariance:
    """Give each group of points its own copy of the chosen systematics.

    A shift s becomes √ρ·s under its own name, which is left out at ρ = 0, and √(1 − ρ)·s within
    each group, named "systematic:group". Terms within a group stay as they are, and the
    systematic's terms between groups are scaled by ρ.

    Parameters
    ----------
    systematics
        Names or patterns of nuisance parameters that are independent of all others.
    groups
        A list of groups or a dict of them by label, each a name, a pattern or a list of them.
        Points in no group form the group "rest". By default each point is a group.
    correlation
        ρ: the correlation that remains between groups, from 0 to 1.
    """
    chosen = _independent(joint, systematics)
    group_labels, group_of = _grouping(groups, joint.names)
    correlation = _checked_correlation(correlation)
    if joint.inherited:
        raise InputError(
            "These quantities derive from constrained ones, whose share in a decorrelated "
            "systematic is not defined. Decorrelate before propagate()."
        )
    old_names, shared = joint.nuisance_names, joint.shifts.copy()
    shared[:, chosen] *= math.sqrt(correlation)
    kept = np.setdiff1d(np.arange(len(old_names)), [] if correlation else chosen)
    copies = [
        (column, group)
        for column in (chosen if correlation < 1 else [])
        for group in np.unique(group_of[joint.shifts[:, column] != 0])
    ]
    parents, within = np.array(copies, dtype=int).reshape(-1, 2).T
    split = math.sqrt(1 - correlation) * joint.shifts[:, parents] * (group_of[:, None] == within)
    names = [old_names[column] for column in kept]
    names += [f"{old_names[column]}:{group_labels[group]}" for column, group in copies]
    sources = np.concatenate([kept, parents])
    source_of = {name: old_names[column] for name, column in zip(names, sources, strict=True)}
    note = (
        f"Between {len(group_labels)} groups of points, the correlation of "
        f"{listing(old_names[column] for column in chosen)} is set to {correlation:g}."
    )
    return replace(
        joint,
        shifts=np.hstack([shared[:, kept], split]),
        nuisance_names=labels(names, len(names)),
        nuisance_values=joint.nuisance_values[sources],
        nuisance_root=joint.nuisance_root.rows(kept).extended(joint.nuisance_errors[parents]),
        origin=_copied(joint.origin, {name: name for name in joint.names} | source_of),
        nuisance_bounds=None if joint.nuisance_bounds is None else joint.nuisance_bounds[sources],
        fit=None,
        notes=(*joint.notes, note),
    )


@checking_options
def rank_decorrelations(
    joint: JointCovariance,
    groups: Blocks | None = None,
    *,
    systematics: Patterns = "*",
    correlation: float = 0.0,
    prediction: Prediction | None = None,
) -> DecorrelationRanking:
    """Decorrelate one systematic at a time, as `decorrelate` does, and rank them by the effect."""
    chosen = _independent(joint, systematics)
    _, group_of = _grouping(groups, joint.names)
    correlation = _checked_correlation(correlation)
    before = joint.profiled
    predicted = predicted_values(prediction, before)
    stability_before, chi2_before = before.stability, chi2_or_nan(before, predicted)
    removed = (1 - correlation) * (group_of[:, None] != group_of)

    def figures(column: int) -> tuple[float, float]:
        shift = joint.shifts[:, column] * joint.nuisance_errors[column]
        matrix = before.matrix - removed * np.outer(shift, shift)
        after = before._with_matrix(matrix)
        return after.stability, chi2_or_nan(after, predicted)

    stability, chi2 = np.array([figures(column) for column in chosen]).T
    # 1/Z stays finite for a singular covariance, and sorts where χ² is undefined.
    by_stability = np.abs(1 / stability - 1 / stability_before)
    order = np.lexsort((-by_stability, -np.nan_to_num(np.abs(chi2 - chi2_before))))
    return DecorrelationRanking(
        names=tuple(joint.nuisance_names[chosen[index]] for index in order),
        stability=read_only(stability[order]),
        chi2=None if predicted is None else read_only(chi2[order]),
        stability_before=stability_before,
        chi2_before=None if predicted is None else chi2_before,
        ndf=len(before),
        correlation=correlation,
        asimov=joint.asimov,
    )


def _checked_correlation(correlation: float) -> float:
    if not isinstance(correlation, Real) or not 0 <= float(correlation) <= 1:
        raise InputError(f"The correlation between groups must be from 0 to 1, not {correlation}.")
    return float(correlation)


def _independent(joint: JointCovariance, systematics: Patterns) -> list[int]:
    """The columns of the chosen systematics, if each is uncorrelated with every other θ."""
    if not isinstance(joint, JointCovariance):
        raise InputError(
            "Decorrelating needs the shift of each systematic, which only a JointCovariance "
            "holds. Make one with JointCovariance.from_shifts, or load a table of uncertainties."
        )
    names, root, errors = joint.nuisance_names, joint.nuisance_root, joint.nuisance_errors
    chosen = matching(systematics, names, "systematic")
    if not chosen:
        raise InputError("No systematic is chosen. Give at least one name or pattern.")
    for column in chosen:
        row = root.rows(np.array([column])).mapped(np.ones((1, 1)))
        linked = np.abs(root.covariance_with(row)[0]) > _UNCORRELATED * errors[column] * errors
        linked[column] = False
        if linked.any():
            raise InputError(
                f"'{names[column]}' is correlated with '{names[linked.argmax()]}', as after a "
                "fit, so it cannot be split at constant variance. Use pre-fit shifts, or split "
                "the parameter in the model and fit again."
            )
    return chosen


def _grouping(groups: Blocks | None, names: Sequence[str]) -> tuple[list[str], Array]:
    """The labels of the groups, and the group of each point."""
    if groups is None:
        return list(names), np.arange(len(names))
    found = disjoint_rows(groups, names, "group")
    group_of = np.full(len(names), len(found))
    for group, rows in enumerate(found.values()):
        group_of[list(rows)] = group
    if not group_of.any():
        raise InputError("One group holds every point, so nothing would change. Give two or more.")
    return [*found, "rest"][: group_of.max() + 1], group_of


def _copied(origin: Provenance, source_of: Mapping[str, str]) -> Provenance:
    """The record in which each name has the prior and the publications of its source."""
    priors, labelled = origin.priors, origin.publications
    if priors is not None:
        own = priors.by_name()
        copies = {name: own[source] for name, source in source_of.items() if source in own}
        priors = Priors.of(copies, priors.groups)
    publications = {name: labelled[old] for name, old in source_of.items() if old in labelled}
    # Another measurement's whole systematic cannot be tied to its parts here.
    split = {source for name, source in source_of.items() if name != source} - origin.per_bin
    gone = split.difference(source_of)
    return replace(
        origin.altered(), priors=priors, publications=publications, profiled=origin.profiled | gone
    )
