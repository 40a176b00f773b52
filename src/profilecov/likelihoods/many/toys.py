"""Toys in chunks. A toy depends only on the seed and on its number."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import InputError
from profilecov.fitting.objective import Minimum
from profilecov.likelihoods.compiled import CompiledLikelihood

# So many toys share a random stream. Changing it changes every seeded result.
_STREAM = 256
# Fewer toys do not pay for a call, and more would hold up Ctrl-C and the progress bar.
_SMALLEST_CHUNK, _LARGEST_CHUNK = 64, 8192
# Parameters and data of all its toys, so that a chunk takes about as long for any model.
_NUMBERS_IN_CHUNK = 20_000


def checked_toys(toys: Any, seed: Any) -> tuple[int, int]:
    """The number of toys and their seed; a fresh seed for None."""
    if seed is None:
        seed = np.random.default_rng().integers(2**31)
    for name, given, least in (("toys", toys, 1), ("seed", seed, 0)):
        if isinstance(given, bool) or not isinstance(given, Integral) or int(given) < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {given!r}.")
    return int(toys), int(seed)


def toy_chunks(likelihood: CompiledLikelihood, toys: int, *, small: bool = False) -> list[range]:
    """The toys' numbers, in chunks that are worth a call of the engine and still end soon."""
    fitting = _NUMBERS_IN_CHUNK // (len(likelihood.names) + len(likelihood.data))
    # A power of two fills whole streams, or divides one.
    size = min(2 ** fitting.bit_length(), _LARGEST_CHUNK)
    size = _SMALLEST_CHUNK if small else max(size, _SMALLEST_CHUNK)
    return [range(start, min(start + size, toys)) for start in range(0, toys, size)]


def throw(
    likelihood: CompiledLikelihood, truth: Array, numbers: range, seed: int, hypothesis: int = 0
) -> Array:
    """The counts and auxiliary data of the toys in a chunk, with a row for each."""
    streams = range(numbers.start // _STREAM, (numbers.stop - 1) // _STREAM + 1)
    rngs = (np.random.default_rng([hypothesis, stream, seed]) for stream in streams)
    thrown = np.concatenate([likelihood.sample(truth, rng, _STREAM) for rng in rngs])
    return thrown[numbers.start % _STREAM :][: len(numbers)]


def afresh(near: Minimum) -> Minimum:
    """`near` without what it has cached, so that no chunk's rounding depends on an earlier one."""
    return replace(near)


def distinct(data: Array) -> tuple[Array, Array]:
    """The distinct toys, which need only one fit each, and which of them each toy is."""
    if np.any(data[0] % 1):  # A normal constraint makes every toy different.
        return data, np.arange(len(data))
    rows, which = np.unique(data, axis=0, return_inverse=True)
    return rows, which.ravel()
