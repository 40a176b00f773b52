"""One BLAS thread while fitting.

NumPy and SciPy each bring a thread pool. On matrices of a few hundred rows the two pools fight
over the cores, which can slow a fit tenfold. One thread also makes results reproducible.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits: list[Any] = []
_controller = ThreadpoolController().select(user_api="blas")


@contextmanager
def numerics() -> Iterator[None]:
    """One BLAS thread, and no warnings about the overflows that trial steps may cause."""
    # The limit is process-wide: the first thread in sets it, and the last one out restores it.
    with _lock:
        _limits.append(_limits[0] if _limits else _controller.limit(limits=1))
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with _lock:
            limit = _limits.pop()
            if not _limits:
                limit.restore_original_limits()
