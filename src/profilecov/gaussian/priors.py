"""The constraint terms that a joint covariance contains."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from scipy import sparse

from profilecov.gaussian.arrays import Array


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
    def normal(cls, names: tuple[str, ...], widths: Array) -> "Priors":
        """Independent normal constraints around zero."""
        zeros = np.zeros(len(names))
        return cls(names, zeros, widths, widths**-2.0, zeros.astype(bool), np.zeros((0, 3)))

    @property
    def per_bin_names(self) -> frozenset[str]:
        """The names of the staterror and shapesys parameters."""
        return frozenset(compress(self.names, self.per_bin))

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


NO_PRIORS = Priors.normal((), np.zeros(0))
