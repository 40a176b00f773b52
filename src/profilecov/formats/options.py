"""What a file cannot tell: the questions, and the options that answer them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from profilecov.errors import InputError, suggestion

KINDS = ("covariance", "correlation", "relative", "inverse")
# As Python's own `...`, it can stay in a call. It then counts as no answer.
BLANK = "..."


class Question(InputError):
    """A doubt, with the options that settle it.

    `load` goes on with `trial` to find the next question, but proposes only the `answers`, in which
    a `BLANK` is for the user to fill in.
    """

    def __init__(self, text: str, **answers: Any) -> None:
        super().__init__(text)
        self.trial = self.answers = answers
        self.choices = ""

    def left_open(self, choices: Iterable[object], **answers: Any) -> "Question":
        """The same question, where the file does not say that the trial is right."""
        self.answers = answers or {
            name: (BLANK,) if isinstance(it, tuple) else BLANK for name, it in self.trial.items()
        }
        self.choices = ", ".join(map(repr, choices))
        return self

    def unless(self, is_stated: object, choices: Iterable[object], **answers: Any) -> "Question":
        """The question as it is if the file gives the answer, and else left open."""
        return self if is_stated else self.left_open(choices, **answers)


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
    # How many central values there are, which tells whether a triangle has its diagonal.
    value_count: int | None = None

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
