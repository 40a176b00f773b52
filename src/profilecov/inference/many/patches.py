"""One computation for every patch of a patchset."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeAlias, TypeVar

from profilecov.errors import ProfileCovError
from profilecov.inference.adapters import as_compiled
from profilecov.inference.likelihoods.compiled import CompiledLikelihood
from profilecov.inference.likelihoods.patched import PatchedLikelihoods
from profilecov.inference.likelihoods.public import Likelihood, public
from profilecov.inference.many.jobs import Lost, run_chunks

Adjust: TypeAlias = Callable[[Likelihood], Likelihood]
Result = TypeVar("Result")

_FEWEST_CHUNKS, _MOST_IN_CHUNK = 16, 4


def adjusted(likelihood: CompiledLikelihood, adjust: Adjust | None) -> CompiledLikelihood:
    """The likelihood after a user's function, which knows only the public class."""
    return as_compiled(adjust(public(likelihood))) if adjust else likelihood


def run_patches(
    patched: PatchedLikelihoods,
    compute: Callable[[CompiledLikelihood], Any],
    assemble: Callable[[dict[str, Any]], Result],
    adjust: Adjust | None,
    executor: Executor | None,
    progress: bool,
) -> Result:
    """`assemble` each patch's outcome by name: what `compute` returns, or a text on its failure."""
    names = list(patched.names)
    size = min(math.ceil(len(names) / _FEWEST_CHUNKS), _MOST_IN_CHUNK) if executor else 1
    chunks = [patched.only(names[start : start + size]) for start in range(0, len(names), size)]

    def by_name(done: list[tuple[PatchedLikelihoods, Any]]) -> Result:
        outcomes: dict[str, Any] = {}
        for chunk, found in done:
            outcomes |= (
                dict.fromkeys(chunk.names, found.problem) if isinstance(found, Lost) else found
            )
        return assemble(outcomes)

    return run_chunks(partial(_each, compute, adjust), chunks, by_name, executor, progress)


def _each(
    compute: Callable[[CompiledLikelihood], Any], adjust: Adjust | None, chunk: PatchedLikelihoods
) -> dict[str, Any]:
    outcomes = {}
    for name in chunk.names:
        try:
            outcomes[name] = compute(adjusted(chunk[name], adjust))
        except ProfileCovError as error:
            outcomes[name] = str(error)
    return outcomes
