"""The answers to what a file cannot tell."""

import os
from dataclasses import dataclass
from typing import Any

from profilecov.errors import InputError, suggestion

KINDS = ("covariance", "correlation", "relative", "inverse")


@dataclass(frozen=True, eq=False)
class LoadOptions:
    """The options of `load`, which describes them. None or () means not given."""

    table: str | None = None
    column: tuple[str, ...] = ()
    values: Any = None
    errors: Any = None
    correlated: tuple[str, ...] = ()
    uncorrelated: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    percent: bool | None = None
    kind: str | None = None

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in KINDS:
            raise InputError(f"`kind` cannot be '{self.kind}'. {suggestion(self.kind, KINDS)}")

    def refuse(self, names: str, reason: str) -> None:
        """Reject options that would have no effect: whoever gave one expects another result."""
        for name in names.split():
            given = getattr(self, name)
            if given is not None and not (isinstance(given, tuple) and not given):
                raise InputError(f"`{name}` does not apply: {reason}.")


def words(given: Any) -> tuple[str, ...]:
    """An option that takes one name or several, as a tuple."""
    if given is None:
        return ()
    several = isinstance(given, list | tuple | set | frozenset)
    return tuple(map(str, given)) if several else (str(given),)


def words_or_numbers(given: Any) -> Any:
    """Names and paths as a tuple, and numbers as anything but a tuple."""
    if isinstance(given, str | os.PathLike):
        return (os.fspath(given),)
    if not isinstance(given, list | tuple):
        return given
    if all(isinstance(item, str | os.PathLike) for item in given):
        return tuple(map(os.fspath, given)) or None
    return list(given)
