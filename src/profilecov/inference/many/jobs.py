"""A long job, run in chunks: here or on any executor, and without losing what has finished."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

from profilecov.display import progress_bar
from profilecov.errors import InputError
from profilecov.inference.many.workers import Workers, process_count

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

_MOST_SUBMITTED = 512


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
    assemble: Callable[[list[tuple[Chunk, Any]]], Result],
    executor: Executor | None = None,
    progress: bool = False,
) -> Result:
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

    def assembled() -> Result:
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

    def submit(index: int) -> Future[Any]:
        nonlocal executor
        try:
            return executor.submit(task, chunks[index])
        except BrokenExecutor as error:
            if isinstance(executor, ProcessPoolExecutor):
                executor = replacements.enter_context(Workers.like(executor))
                return submit(index)
            refused: Future[Any] = Future()
            refused.set_exception(error)
            return refused

    def run(waiting: deque[int], at_once: int) -> dict[int, BaseException]:
        failures: dict[int, BaseException] = {}
        while waiting or running:
            while waiting and len(running) < at_once:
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

    # A dead process takes with it all that its pool was given, so a pool is given little. The
    # second attempts run one by one, so that a chunk that kills its worker harms no other.
    processes = process_count(executor)
    with ExitStack() as replacements:
        try:
            lost = run(deque(range(len(chunks))), processes + 1 if processes else _MOST_SUBMITTED)
            for index, failure in run(deque(sorted(lost)), 1).items():
                keep(index, Lost(f"The worker failed twice: {failure!r}"))
        finally:
            # A process pool that is ended trips over futures that were cancelled in it.
            for future in () if processes else running:
                future.cancel()
