"""Worker processes that can be stopped at once, and never outlive their parent."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context, parent_process
from typing import Any


class Workers(Executor):
    """A process pool that starts afresh after a worker dies. Leaving it abandons running tasks."""

    def __init__(
        self, count: int, context: Any = None, prepare: Callable[[], Any] | None = None
    ) -> None:
        self.count = count
        # Forking a process whose BLAS has threads can deadlock.
        context = context or get_context("spawn")
        self._new_pool = partial(ProcessPoolExecutor, count, context, _start_worker, (prepare,))
        self._pool: Any = self._new_pool()

    @classmethod
    def like(cls, pool: Any) -> "Workers":
        """A replacement for a `ProcessPoolExecutor`, which one dead worker breaks for good."""
        prepare = pool._initializer and partial(pool._initializer, *pool._initargs)
        return cls(pool._max_workers, pool._mp_context, prepare)

    def submit(self, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with _ctrl_c_withheld():
            try:
                return self._pool.submit(task, *args, **kwargs)
            except BrokenExecutor:
                self.shutdown()
                self._pool = self._new_pool()
                return self._pool.submit(task, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        # Before Python 3.14 a pool has no public way to end a running task.
        processes = list((self._pool._processes or {}).values())
        for process in processes:
            process.kill()
        self._pool.shutdown(wait=True, cancel_futures=True)


def process_count(executor: Any) -> int | None:
    """The size of a local process pool; None for any other executor."""
    if isinstance(executor, ProcessPoolExecutor):
        return executor._max_workers  # type: ignore[attr-defined]
    return executor.count if isinstance(executor, Workers) else None


@contextmanager
def _ctrl_c_withheld() -> Iterator[None]:
    """A process started inside is deaf to Ctrl-C even before it is ready."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(prepare: Callable[[], Any] | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if prepare:
        prepare()


def _end_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)
