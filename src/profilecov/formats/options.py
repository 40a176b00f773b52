"""What a file cannot tell: the questions, and the options that answer them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from profilecov.errors import InputError, suggestion

KINDS = ("covariance", "correlation", "relative", "inverse")


class Question(InputError):
    """A doubt, with the options that most likely settle it. `load` tries them to find the next."""

    def __init__(self, text: str, **proposal: Any) -> None:
        super().__init__(text)
        self.proposal = proposal


class OpenQuestionsError(InputError):
    """All the questions about a file, then a `call` that has the proposed `answers`."""

    def __init__(
        self, summary: str, call: str = "", answers: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(f"{summary}\n    {call}" if call else summary)
        self.call, self.answers = call, answers or {}


@dataclass(frozen=True, eq=False)
class LoadOptions:
    """The options of `load`, which describes them. None or () means not given."""

    table: tuple[str, ...] = ()
    column: tuple[str, ...] = ()
    values: Any = None
    errors: Any = None
    sources: tuple[str, ...] = ()
    correlated: tuple[str, ...] = ()
    uncorrelated: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    percent: bool | None = None
    sources_percent: bool | None = None
    kind: str | None = None
    # The choice that a matrix with several columns took from the front of `column`.
    matrix_column: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in KINDS:
            raise InputError(f"`kind` cannot be '{self.kind}'. {suggestion(self.kind, KINDS)}")

    def refuse(self, names: str, reason: str) -> None:
        """Reject options that would have no effect: whoever gave one expects another result."""
        for name in names.split():
            if is_given(getattr(self, name)):
                raise InputError(f"`{name}` does not apply: {reason}.")


def is_given(option: Any) -> bool:
    """Whether an option is set."""
    return option is not None and not (isinstance(option, tuple) and not option)


def words(given: Any) -> tuple[str, ...]:
    """An option that takes one name or several, as a tuple. The number 2 becomes "#2"."""
    if given is None:
        return ()
    items = given if isinstance(given, list | tuple | set | frozenset) else [given]
    return tuple(f"#{item}" if isinstance(item, int) else str(item) for item in items)


def words_or_numbers(given: Any) -> Any:
    """Names and paths as a tuple, and numbers as anything but a tuple."""
    if isinstance(given, str | os.PathLike):
        return (os.fspath(given),)
    if not isinstance(given, list | tuple):
        return given
    if all(isinstance(item, str | os.PathLike) for item in given):
        return tuple(map(os.fspath, given)) or None
    return list(given)
