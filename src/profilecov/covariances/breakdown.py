"""Where the uncertainty comes from: additive components, and the effect of freezing a group.

With the Hessian H = H_data + Σ_j P_j, the covariance is C = C H_data C + Σ_j C P_j C. Each term is
the spread that one set of measurements causes. This is the method of shifted observables of Pinto
et al., arXiv:2307.04007.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from profilecov.arrays import Array
from profilecov.covariances.gaussian import Gaussian
from profilecov.display import MOST_ROWS, WIDTH, Table, rounded
from profilecov.errors import InputError, naming
from profilecov.names import matching
from profilecov.provenance.priors import Priors
from profilecov.results import Result

Groups: TypeAlias = Mapping[str, str | Iterable[str]]

STAT, UNRESOLVED, OTHER = "stat", "unresolved", "other"
# Long names fold rather than leave fewer quantities than these in a table.
_LEAST_COLUMNS = 5
_REMAINDER_NOTES = {
    STAT: "Here stat is the spread from the data, unconstrained parameters included; it is not the "
    "error with all nuisance parameters frozen.",
    UNRESOLVED: "Unresolved are the statistical error and systematic ones of unknown origin.",
}


class _Matrices(Mapping[str, Array]):
    """Matrices by name, made when looked up: there may be tens of thousands."""

    def __init__(self, makers: Mapping[str, Callable[[], Array]]) -> None:
        self._makers = makers

    def __getitem__(self, name: str) -> Array:
        return self._makers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


@dataclass(frozen=True, eq=False, repr=False)
class Breakdown(Result):
    """The profiled covariance of the parameters of interest, split by source.

    Attributes
    ----------
    total
        The profiled covariance.
    components
        Matrices that sum to `total`. A group's is C P C, with P the Hessian of its constraint
        terms: the spread of the result when its auxiliary measurements fluctuate. "stat" is the
        spread from the data, unconstrained parameters included. If it cannot be told from
        systematic errors that have no nuisance parameter, the two together are "unresolved".
    removed_by_freezing
        By how much `total` falls when a group is frozen at its best fit. These do not add up.
    members
        The parameters in each group.
    variances
        The diagonal of each component.
    in_stat
        Groups of unconstrained parameters alone. Only the data determine those, so their share is
        part of "stat" and their own component is zero. Freezing shows their effect.
    """

    total: Gaussian
    components: Mapping[str, Array]
    removed_by_freezing: Mapping[str, Array]
    members: Mapping[str, tuple[str, ...]]
    variances: Mapping[str, Array]
    in_stat: tuple[str, ...] = ()

    @property
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self.total.asimov

    @property
    def remainder(self) -> str:
        """The name of the component that belongs to no group: "stat" or "unresolved"."""
        return next(iter(self.components))

    @property
    def errors(self) -> dict[str, Array]:
        """Each component's error on each quantity. They add in quadrature to the total."""
        return {name: np.sqrt(np.maximum(part, 0.0)) for name, part in self.variances.items()}

    @property
    def freezing_errors(self) -> dict[str, Array]:
        """√(σ²_total − σ²_frozen) for each group: the figures that come from refitting."""
        return {name: _errors(matrix) for name, matrix in self.removed_by_freezing.items()}

    def _figures(self) -> dict[str, Any]:
        return {
            "names": self.total.names,
            "total_errors": self.total.errors,
            "errors": {n: errors for n, errors in self.errors.items() if n not in self.in_stat},
            "in_stat": self.in_stat,
            "freezing_errors": self.freezing_errors,
            "members": self.members,
        }

    def __repr__(self) -> str:
        return f"<Breakdown into {len(self.components)} components>"

    def tables(self) -> list[Table]:
        totals, errors = self.total.errors, self.errors
        scale = np.where(totals > 0, totals, 1.0)
        order = sorted(
            errors,
            key=lambda name: (
                name != self.remainder,
                name not in self.in_stat,
                -np.max(errors[name] / scale),
            ),
        )
        shown, rest = order[: MOST_ROWS - 2], order[MOST_ROWS - 2 :]
        additive = [(name, None if name in self.in_stat else errors[name]) for name in shown]
        if rest:
            additive.append(
                (f"{len(rest)} more", np.linalg.norm([errors[n] for n in rest], axis=0))
            )
        frozen = [
            (name, _errors(self.removed_by_freezing[name]))
            for name in shown
            if name in self.removed_by_freezing
        ]
        widths = [
            max(len(name), len(rounded(total, total)), len("in stat")) + 2
            for name, total in zip(self.total.names, totals, strict=True)
        ]
        room = WIDTH - max(map(len, ["source", *(name for name, _ in additive)]))
        count = min(len(totals), max(int((np.cumsum(widths) <= room).sum()), _LEAST_COLUMNS))
        cut = [f"The first {count} of {len(totals)} quantities are shown."] * (count < len(totals))

        def table(title: str, rows: Sequence[tuple[str, Array | None]], note: str) -> Table:
            cells = [
                (name, *(["in stat"] * count if row is None else map(rounded, row[:count], totals)))
                for name, row in rows
            ]
            return Table(title, ("source", *self.total.names[:count]), cells, [note, *cut])

        return [
            table(
                "Errors by source, adding in quadrature",
                [*additive, ("total", totals)],
                _REMAINDER_NOTES[self.remainder],
            ),
            table(
                "Errors by freezing one group at a time",
                frozen,
                "Each is sqrt(total² - frozen²). They do not add up to the total.",
            ),
        ]


def _errors(matrix: Array) -> Array:
    return np.sqrt(np.maximum(np.diag(matrix), 0.0))


def split_by_source(
    total: Gaussian,
    priors: Priors,
    cross: Array,
    nuisances: Sequence[str],
    removed_by_freezing: Callable[[Array], Array],
    groups: Groups | None,
    remainder: str,
) -> Breakdown:
    """Split C = C H_data C + Σ_j C P_j C, given the covariance `cross` of B with each prior."""
    precision = priors.precision()
    linked = connected_components(precision, directed=False)[1] if priors.names else np.zeros(0)
    if groups is None:
        members = _one_group_per_constraint(priors, linked)
    else:
        members = _chosen_groups(groups, priors, nuisances)
        _check_links(members, priors.names, precision)

    weighted = (precision @ cross.T).T
    prior_column = {name: column for column, name in enumerate(priors.names)}
    nuisance_row = {name: row for row, name in enumerate(nuisances)}
    components = {remainder: partial(_remainder, total.matrix, weighted, cross)}
    shares = weighted * cross
    variances = {remainder: np.diag(total.matrix) - shares.sum(axis=1)}
    frozen, in_stat = {}, []
    for group, names in members.items():
        columns = [prior_column[name] for name in names if name in prior_column]
        components[group] = partial(_component, weighted, cross, columns)
        variances[group] = shares[:, columns].sum(axis=1)
        if not columns:
            in_stat.append(group)
        # What is no nuisance parameter, such as a formula, cannot be frozen, and has no figure.
        if rows := [nuisance_row[name] for name in names if name in nuisance_row]:
            frozen[group] = partial(removed_by_freezing, np.array(rows))
    return Breakdown(
        total, _Matrices(components), _Matrices(frozen), members, variances, tuple(in_stat)
    )


def _component(weighted: Array, cross: Array, columns: list[int] | slice) -> Array:
    matrix = weighted[:, columns] @ cross[:, columns].T
    return (matrix + matrix.T) / 2


def _remainder(total: Array, weighted: Array, cross: Array) -> Array:
    return total - _component(weighted, cross, slice(None))


def _one_group_per_constraint(priors: Priors, linked: Array) -> dict[str, tuple[str, ...]]:
    by_constraint: dict[int | str, list[str]] = {}
    for name, constraint in zip(priors.names, linked.tolist(), strict=True):
        by_constraint.setdefault(priors.groups.get(name, constraint), []).append(name)
    members: dict[str, tuple[str, ...]] = {}
    for first, *others in by_constraint.values():
        label = priors.groups.get(
            first, f"{first} and {len(others)} correlated" if others else first
        )
        while label in _REMAINDER_NOTES or label in members:
            label += " (constraint)" if first in priors.groups else " (parameter)"
        members[label] = (first, *others)
    return members


def _chosen_groups(
    groups: Groups, priors: Priors, nuisances: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    if not isinstance(groups, Mapping):
        raise InputError('Give the groups as a dict, such as {"jets": ["JET_*"]}.')
    for name in _REMAINDER_NOTES.keys() & groups.keys():
        raise InputError(f"'{name}' names the data's own component. Give the group another name.")
    candidates = list(dict.fromkeys([*nuisances, *priors.names]))
    group_of: dict[str, str] = {}
    members = {}
    for group, patterns in groups.items():
        with naming(f"Group '{group}'"):
            rows = matching(patterns, candidates, "free nuisance parameter")
        members[group] = tuple(candidates[row] for row in rows)
        for name in members[group]:
            if group_of.setdefault(name, group) != group:
                raise InputError(
                    f"Parameter '{name}' is in both '{group_of[name]}' and '{group}'. "
                    "Narrow one of the patterns."
                )
    rest: dict[str, list[str]] = {}
    for name in priors.names:
        if name not in group_of:
            label = priors.groups.get(name, OTHER)
            rest.setdefault(label + " (constraint)" * (label in _REMAINDER_NOTES), []).append(name)
    for label, names in rest.items():
        members[label] = (*members.get(label, ()), *names)
    return members


def _check_links(
    members: Mapping[str, tuple[str, ...]], names: Sequence[str], precision: sparse.csr_array
) -> None:
    group_of = {name: group for group, grouped in members.items() for name in grouped}
    for row, column in zip(*sparse.triu(precision, 1).nonzero(), strict=True):
        first, second = names[row], names[column]
        if group_of[first] != group_of[second]:
            raise InputError(
                f"'{first}' and '{second}' share a correlated constraint, which cannot be split "
                f"between '{group_of[first]}' and '{group_of[second]}'. Put them in one group."
            )
