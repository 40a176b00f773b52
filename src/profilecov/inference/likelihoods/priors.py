"""The constraint terms of a model, as the priors that a joint covariance records."""

from collections.abc import Sequence

import numpy as np

from profilecov.arrays import Array
from profilecov.histfactory.constraints import Constraints
from profilecov.inference.expansion import chosen
from profilecov.provenance.priors import Priors


def describe_priors(
    constraints: Constraints,
    auxdata: Array,
    x: Array,
    names: Sequence[str],
    varying: Array,
    per_bin: Array,
) -> Priors:
    """The constraint terms of the varying parameters, expanded at x."""
    count, poisson = len(names), constraints.poisson
    widths, centres = constraints.widths(count), np.zeros(count)
    centres[constraints.measured] = auxdata
    centres[poisson.parameters] /= poisson.scales
    curvatures = widths**-2.0
    counts = auxdata[poisson.data]
    curvatures[poisson.parameters] = counts / np.where(x, x, 1.0)[poisson.parameters] ** 2

    kept = varying & np.isfinite(widths)
    row_of = np.cumsum(kept) - 1
    links, groups = [np.zeros((0, 3))], {}
    for term in constraints.multivariate:
        # What does not vary is a condition on the rest, which keeps its rows of the precision.
        inside = kept[term.parameters]
        members, precision = term.parameters[inside], term.precision[np.ix_(inside, inside)]
        groups.update({names[member]: term.label for member in members if term.label})
        curvatures[members] = np.diag(precision)
        offsets = (x - centres)[term.parameters] * ~inside
        if members.size:
            centres[members] -= np.linalg.solve(precision, term.precision[inside] @ offsets)
        rows, columns = np.nonzero(precision - np.diag(np.diag(precision)))
        ends = row_of[members[rows]], row_of[members[columns]]
        links.append(np.column_stack([*ends, precision[rows, columns]]))
    arrays = (centres[kept], widths[kept], curvatures[kept], per_bin[kept], np.vstack(links))
    return Priors(chosen(names, kept), *arrays, groups=groups)
