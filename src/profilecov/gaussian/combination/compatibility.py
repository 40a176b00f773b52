"""How well the measurements of a combination agree."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from profilecov.arrays import Array
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.summaries.comparison import Comparison
from profilecov.names import positions
from profilecov.provenance.priors import NO_PRIORS, Priors

# A difference in θ whose variance is below this share of the prior's tests nothing but curvature.
_INFORMATIVE = 0.01


def compatibility(
    joints: Sequence[JointCovariance], table: Priors, measured: set[str]
) -> Comparison:
    """dᵀV⁻¹d, for the differences d between the measurements' estimates of what they share.

    Two estimates are correlated through the auxiliary measurements they share, by C₁ P C₂.
    """
    parts, constrained = [joint.full for joint in joints], set(table.names)
    whitening = np.linalg.cholesky(_unit_diagonal(table)) * np.sqrt(table.curvatures)[:, None]
    offsets = np.cumsum([0, *(len(part.names) for part in parts)])
    # How each estimate follows the auxiliary measurements, each in units of its width.
    response = np.zeros((offsets[-1], len(constrained)))
    for joint, start, stop in zip(joints, offsets, offsets[1:], strict=False):
        held = (joint.priors or NO_PRIORS).names
        own = joint.full.matrix[:, positions(held, joint.full.names)]
        response[start:stop] = own @ whitening[positions(held, table.names)]
    covariance = response @ response.T
    for part, start, stop in zip(parts, offsets, offsets[1:], strict=False):
        covariance[start:stop, start:stop] = part.matrix

    names = [name for part in parts for name in part.names]
    first: dict[str, int] = {}
    pairs = [(first[n], row) for row, n in enumerate(names) if first.setdefault(n, row) != row]
    result = Comparison(0.0, 0)
    if not pairs:
        return result
    one, other = np.array(pairs).T
    estimates = np.concatenate([part.centre for part in parts])
    differences = estimates[one] - estimates[other]
    half = covariance[one] - covariance[other]
    spread = half[:, one] - half[:, other]
    is_free = np.array([names[row] in measured or names[row] not in constrained for row in one])
    errors = np.sqrt(np.diag(covariance))[one]
    differences, spread = differences / errors, spread / np.outer(errors, errors)

    # First the freely measured quantities, then what the constrained ones add to them.
    for chosen, floor in ((is_free, 1e-13), (~is_free, _INFORMATIVE)):
        variances, directions = np.linalg.eigh(spread[np.ix_(chosen, chosen)])
        axes = directions[:, variances > floor] / np.sqrt(variances[variances > floor])
        pulls, explained = differences[chosen] @ axes, spread[:, chosen] @ axes
        differences, spread = differences - explained @ pulls, spread - explained @ explained.T
        result = replace(
            result, chi2=result.chi2 + float(pulls @ pulls), ndf=result.ndf + len(pulls)
        )
    return result


def _unit_diagonal(priors: Priors) -> Array:
    """The priors' precision scaled to a unit diagonal; a Poisson term with no count is flat."""
    scales = np.sqrt(np.where(priors.curvatures > 0, priors.curvatures, 1.0))
    scaled = priors.precision().toarray() / np.outer(scales, scales)
    np.fill_diagonal(scaled, 1.0)
    return scaled
