"""The constraint terms that a measurement contains."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from profilecov.arrays import Array, indices, shaped
from profilecov.errors import listing
from profilecov.names import labels

# In units of the width. Priors that were written with seven digits are still the same.
_SAME = 1e-6


class Prior(NamedTuple):
    """One parameter's row of `Priors`. `links` has its terms P_ij by the other parameter."""

    centre: float
    width: float
    curvature: float = np.nan
    per_bin: bool = False
    links: Mapping[str, float] = {}

    def agrees(self, other: "Prior") -> bool:
        """Whether both describe one auxiliary measurement."""
        return (
            np.allclose(self[:2], other[:2], rtol=0, atol=_SAME * self.width)
            and self.links.keys() == other.links.keys()
            and all(np.isclose(p, other.links[name], _SAME, 0) for name, p in self.links.items())
        )

    def shared_with(self, other: "Prior") -> "Prior":
        """A Poisson term's curvature depends on the fit. Shared, it takes one that favours none."""
        is_normal = not self.per_bin and np.isclose(self.curvature, other.curvature, _SAME, 0)
        return self if self.links or is_normal else self._replace(curvature=self.width**-2)

    def __str__(self) -> str:
        partners = f" correlated with {listing(self.links, 3)}" if self.links else ""
        return f"{self.centre:.7g} ± {self.width:.7g}{partners}"


@dataclass(frozen=True, eq=False)
class Priors:
    """The auxiliary measurements of the constrained parameters.

    Attributes
    ----------
    names, centres, widths
        What each constraint says alone.
    curvatures
        Its second derivative of −ln L at the best fit: 1/width² if normal, a/γ² if Poisson.
    per_bin
        Whether it is a staterror or shapesys, whose name says nothing about what it measures.
    links
        Rows (i, j, P_ij) for the terms between parameters of one multivariate constraint.
    groups
        For the members of a constraint that has a name of its own, that name.
    """

    names: tuple[str, ...]
    centres: Array
    widths: Array
    curvatures: Array
    per_bin: Array
    links: Array
    groups: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, by_name: Mapping[str, Prior], groups: Mapping[str, str]) -> "Priors":
        """The inverse of `by_name`. Links and groups of other parameters are left out."""
        row_of = {name: row for row, name in enumerate(by_name)}
        links = [
            (row_of[name], row_of[other], term)
            for name, prior in by_name.items()
            for other, term in prior.links.items()
            if other in row_of
        ]
        rows = [prior[:4] for prior in by_name.values()]
        centres, widths, curvatures, per_bin = np.reshape(rows, (-1, 4)).T
        return cls(
            tuple(by_name),
            centres,
            widths,
            curvatures,
            per_bin.astype(bool),
            np.reshape(links, (-1, 3)),
            {name: label for name, label in groups.items() if name in row_of},
        )

    def checked(self) -> "Priors":
        """These priors as they were read from a file, with the shape of each array checked."""
        count, links = len(self.names), shaped(self.links, "links", None, 3)
        for key in ("centres", "widths", "curvatures", "per_bin"):
            shaped(getattr(self, key), key, count)
        indices(links[:, :2], count, "links")
        labels(self.names, count)
        return replace(self, per_bin=self.per_bin.astype(bool), links=links) if count else NO_PRIORS

    def by_name(self) -> dict[str, Prior]:
        """The term of each parameter."""
        links: list[dict[str, float]] = [{} for _ in self.names]
        for row, column, term in self.links.tolist():
            links[int(row)][self.names[int(column)]] = term
        columns = (self.centres, self.widths, self.curvatures, self.per_bin)
        rows = zip(*(column.tolist() for column in columns), links, strict=True)
        return dict(zip(self.names, map(Prior._make, rows), strict=True))

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Priors) and self.groups == other.groups
        return is_alike and self.by_name() == other.by_name()  # type: ignore[attr-defined]

    @property
    def per_bin_names(self) -> frozenset[str]:
        """The names of the staterror and shapesys parameters."""
        return frozenset(compress(self.names, self.per_bin.tolist()))

    def with_normal(self, widths: Mapping[str, float]) -> "Priors":
        """With further, independent normal constraints around zero."""
        added = {name: Prior(0.0, width, width**-2.0) for name, width in widths.items()}
        return Priors.of(self.by_name() | added, self.groups)

    def without(self, gone: Collection[str]) -> "Priors":
        """The terms that involve none of these parameters."""
        if all(name in gone for name in self.names):
            return NO_PRIORS
        kept = {
            name: prior
            for name, prior in self.by_name().items()
            if name not in gone and not any(other in gone for other in prior.links)
        }
        return Priors.of(kept, self.groups)

    def renamed(self, mapping: Mapping[str, str]) -> "Priors":
        """The same terms with some names replaced, as {old: new}."""
        names = tuple(mapping.get(name, name) for name in self.names)
        groups = {mapping.get(name, name): label for name, label in self.groups.items()}
        return replace(self, names=names, groups=groups)

    def precision(self) -> sparse.csr_array:
        """The Hessian P of all the constraint terms together."""
        own = np.arange(len(self.names))
        rows, columns = (np.concatenate([own, self.links[:, end].astype(int)]) for end in (0, 1))
        entries = np.concatenate([self.curvatures, self.links[:, 2]])
        return sparse.csr_array((entries, (rows, columns)), (len(own), len(own)))


NO_PRIORS = Priors.of({}, {})
