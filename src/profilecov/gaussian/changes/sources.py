"""Further sources of uncertainty, as users write them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from profilecov.arrays import Array, vector
from profilecov.errors import InputError, naming
from profilecov.names import positions

Sources: TypeAlias = Mapping[str, Any]


def shifts_of(sources: Sources, names: Sequence[str], values: Array | None) -> Array:
    """A column for each source, with the absolute shift of each quantity."""
    if not isinstance(sources, Mapping) or not all(isinstance(name, str) for name in sources):
        raise InputError('Give the sources by name, such as {"lumi": "2.6%", "pdf": [0.1, -0.2]}.')
    columns = []
    for source, given in sources.items():
        with naming(f"Source '{source}'"):
            columns.append(_column(given, names, values))
    return np.reshape(columns, (-1, len(names))).T


def _column(given: Any, names: Sequence[str], values: Array | None) -> Array:
    if hasattr(given, "keys"):
        positions(list(given.keys()), names, "the quantities")
        cells = [given.get(name, 0.0) for name in names]
    else:
        cells = (
            list(given)
            if isinstance(given, list | tuple) or np.ndim(given)
            else [given] * len(names)
        )
    is_relative = [isinstance(cell, str) and cell.strip().endswith("%") for cell in cells]
    bare = [c.strip()[:-1] if is_it else c for c, is_it in zip(cells, is_relative, strict=True)]
    sizes = vector(bare, names, 'The shifts, each a number or a percentage such as "2.6%",')
    if not any(is_relative):
        return sizes
    if values is None:
        raise InputError("A percentage needs central values. Give `values`, or absolute shifts.")
    return np.where(is_relative, sizes * values / 100, sizes)
