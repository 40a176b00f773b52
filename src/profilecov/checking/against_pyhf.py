"""Our −ln L beside that of pyhf's own `logpdf`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.inference.likelihoods.compiled import CompiledLikelihood
from profilecov.workspaces.source import Builder

# A likelihood that differs from pyhf's does so at any point where its parameters have moved.
_MOST_POINTS = 8


@dataclass(frozen=True)
class Comparison:
    """The largest difference in −2 ln L at so many points, and whether rounding explains all."""

    points: int
    difference: float | None = None
    agrees: bool | None = None


def compare(likelihood: CompiledLikelihood, best: Array, others: Sequence[Array]) -> Comparison:
    """At the best fit and some of the other points; at none if pyhf lacks this likelihood."""
    if isinstance(likelihood.pyhf_model, Builder):
        likelihood = replace(likelihood, pyhf_model=_quicker(likelihood.pyhf_model))
    if (pyhf_nll := likelihood.pyhf_nll()) is None:
        return Comparison(0)
    from profilecov.workspaces.built_model import pyhf_rounding

    rows = np.linspace(0, len(others) - 1, min(len(others), _MOST_POINTS)).astype(int)
    points, exact = [best, *(others[row] for row in rows)], likelihood.objective.exact
    ours = np.array([exact.at(x).value + exact.constant[0] for x in points])
    theirs = np.array([pyhf_nll(x) for x in points])
    # Where events meet a yield of zero or less, neither has a number.
    defined = np.isfinite(ours) | np.isfinite(theirs)
    differences = np.abs(ours - theirs)[defined]
    allowed = [pyhf_rounding(likelihood.objective.counts, nll) for nll in ours[defined]]
    agrees = bool(np.all(differences <= allowed))
    return Comparison(len(differences), 2 * float(differences.max()), agrees)


class _Uncopied(list[Any]):
    """Spares pyhf the deep copy of channels that it only reads, which is a third of its time."""

    def __deepcopy__(self, memo: Any) -> "_Uncopied":
        return self


def _quicker(builder: Builder) -> Builder:
    """The same model, with the samples of each channel numbered in the order of their names.

    pyhf pads every channel to all the names of samples there are, so fewer names are less work.
    """
    channels = _Uncopied()
    for channel in builder.specification.channels:
        samples = sorted(channel["samples"], key=lambda sample: sample["name"])
        numbered = [{**sample, "name": f"{row:06}"} for row, sample in enumerate(samples)]
        channels.append({**channel, "samples": numbered})
    return Builder(replace(builder.specification, channels=channels), builder.poi)
