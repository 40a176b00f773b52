"""A long job, run in chunks: here or on any executor, and without losing what has finished."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing import active_children
from typing import Any, TypeVar

from profilecov.display import progress_bar
from profilecov.errors import InputError

Chunk = TypeVar("Chunk")
Outcome = TypeVar("Outcome")

# Enough to keep a cluster busy, while a job of millions of toys holds few futures.
_MOST_SUBMITTED = 512
# In seconds: how often a worker looks for its parent. Nobody minds so long a wait.
_LOOK_EVERY = 0.2


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a long job. `finished` is the result of the part that was done, or None."""

    def __init__(self, finished: Any = None) -> None:
        super().__init__()
        self.finished = finished


@dataclass(frozen=True)
class Lost:
    """Stands for the outcome of a chunk that the executor failed to run, twice."""

    problem: str


def run_chunks(
    task: Callable[[Chunk], Any],
    chunks: Sequence[Chunk],
    assemble: Callable[[list[tuple[Chunk, Any]]], Outcome],
    executor: Executor | None = None,
    progress: bool = False,
) -> Outcome:
    """Run `task` on each chunk, and `assemble` the pairs (chunk, outcome), which are in order.

    The outcome of a chunk may be `Lost`. After Ctrl-C, `Interrupted` carries what was assembled
    from the chunks that had finished.
    """
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"A {type(executor).__name__} is no concurrent.futures.Executor. Give a process pool, "
            "say, or Dask's client.get_executor()."
        )
    outcomes: dict[int, Any] = {}

    def assembled() -> Outcome:
        return assemble([(chunks[index], outcomes[index]) for index in sorted(outcomes)])

    try:
        with progress_bar("Fitting", len(chunks), progress) as advance:

            def keep(index: int, outcome: Any) -> None:
                outcomes[index] = outcome
                advance()

            if executor is None:
                for index, chunk in enumerate(chunks):
                    keep(index, task(chunk))
            else:
                _distribute(task, chunks, executor, keep)
    except KeyboardInterrupt:
        raise Interrupted(assembled() if outcomes else None) from None
    return assembled()


def _distribute(
    task: Callable[[Chunk], Any],
    chunks: Sequence[Chunk],
    executor: Executor,
    keep: Callable[[int, Any], None],
) -> None:
    running: dict[Future[Any], int] = {}
    is_local, processes = isinstance(executor, ProcessPoolExecutor | Workers), 1

    def room() -> int:
        """A dead process takes with it all that its pool was given, so a pool is given little."""
        nonlocal processes
        # A pool does not tell its size, but its workers are children of this process.
        processes = max(processes, len(active_children())) if is_local else 0
        return processes + 1 if is_local else _MOST_SUBMITTED

    def submit(index: int) -> Future[Any]:
        nonlocal executor
        try:
            return executor.submit(task, chunks[index])
        except BrokenExecutor as error:
            if isinstance(executor, ProcessPoolExecutor):
                executor = replacements.enter_context(Workers(processes))
                return submit(index)
            refused: Future[Any] = Future()
            refused.set_exception(error)
            return refused

    def run(waiting: deque[int], at_once: Callable[[], int]) -> dict[int, BaseException]:
        failures: dict[int, BaseException] = {}
        while waiting or running:
            while waiting and len(running) < at_once():
                running[submit(waiting[0])] = waiting[0]
                waiting.popleft()
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index = running.pop(future)
                failure = CancelledError() if future.cancelled() else future.exception()
                if isinstance(failure, KeyboardInterrupt):
                    raise failure
                if failure is None:
                    keep(index, future.result())
                else:
                    failures[index] = failure
        return failures

    with ExitStack() as replacements:
        try:
            lost = run(deque(range(len(chunks))), room)
            # Second attempts run one by one, so that a chunk that kills its worker harms no other.
            for index, failure in run(deque(sorted(lost)), lambda: 1).items():
                keep(index, Lost(f"The worker failed twice: {failure!r}"))
        finally:
            # A process pool that is ended trips over futures that were cancelled in it.
            for future in () if is_local else running:
                future.cancel()


class Workers(Executor):
    """loky's process pool, made anew after a worker dies. Leaving it kills the running tasks."""

    def __init__(self, count: int) -> None:
        import loky

        self._new_pool = partial(
            loky.ProcessPoolExecutor, count, initializer=_start_worker, initargs=(os.getpid(),)
        )
        self._pool = self._new_pool()

    def submit(self, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with _ctrl_c_withheld():
            try:
                return self._pool.submit(task, *args, **kwargs)
            except BrokenExecutor:
                self.shutdown()
                self._pool = self._new_pool()
                return self._pool.submit(task, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pool.shutdown(kill_workers=True)


def _start_worker(parent: int) -> None:
    """The parent decides what Ctrl-C means, and no worker outlives it."""

    import psutil

    def end_with_parent() -> None:
        # An orphan gets another parent, except on Windows.
        while psutil.pid_exists(parent) if os.name == "nt" else os.getppid() == parent:
            time.sleep(_LOOK_EVERY)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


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
