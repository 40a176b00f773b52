"""The options `bounds`, `inits`, `fixed` and `asimov`."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from profilecov.errors import InputError, naming
from profilecov.fitting.settings import Settings
from profilecov.histfactory.description import Asimov
from profilecov.names import matching

_EXAMPLES = {"bounds": "{'mu': (0, 20)}", "inits": "{'mu': 2}", "fixed": "{'mu': 1, 'jes': None}"}
_EXAMPLES["asimov"] = _EXAMPLES["inits"]


def entries(option: str, given: Any, names: Sequence[str]) -> Iterator[tuple[int, Any]]:
    """The position and the value of each parameter that an option names. The last one holds."""
    if given is None or (isinstance(given, Sequence) and not given):
        return
    if not hasattr(given, "items"):
        raise InputError(
            f"{option} must map names or patterns to values, as in {_EXAMPLES[option]}."
        )
    for pattern, value in given.items():
        with naming(option):
            found = matching([pattern], names)
        yield from ((index, value) for index in found)


def adjusted_settings(
    names: Sequence[str],
    settings: Settings,
    *,
    bounds: Mapping[str, Any] | None = None,
    inits: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    masked: Sequence[str] = (),
) -> Settings:
    """`settings` with the options applied. They may name `masked` parameters, to no effect.

    In `bounds`, None is no bound. In `fixed`, None or True is the start, and False frees.
    """
    if bounds is None and inits is None and fixed is None:
        return settings
    start, lower, upper, held = (array.copy() for array in vars(settings).values())

    def chosen(option: str, given: Any) -> Iterator[tuple[int, Any]]:
        return (pair for pair in entries(option, given, [*names, *masked]) if pair[0] < len(names))

    for index, pair in chosen("bounds", bounds):
        # Equal bounds fix a parameter, but only while they are equal.
        held[index] &= lower[index] < upper[index]
        lower[index], upper[index] = _bounds(names[index], pair)
    started = {index: _number("inits", names[index], x) for index, x in chosen("inits", inits)}
    for index, value in started.items():
        start[index] = value
    for index, value in dict(chosen("fixed", fixed)).items():
        if value is not None and not isinstance(value, bool | np.bool_):
            start[index], value = _number("fixed", names[index], value), True
        elif index not in started and not held[index]:
            start[index] = min(max(start[index], lower[index]), upper[index])
        held[index] = value is None or value
    for index, value in started.items():
        if not held[index] and not lower[index] <= value <= upper[index]:
            raise InputError(
                f"inits: '{names[index]}' would start at {value:g}, outside its bounds "
                f"[{lower[index]:g}, {upper[index]:g}]. Widen them with bounds (--bounds)."
            )
    return Settings.checked(tuple(names), start, np.column_stack([lower, upper]), held)


def asks_for_asimov(option: Any) -> bool:
    """Whether the option `asimov` asks for such data. An empty mapping must not unblind."""
    return isinstance(option, Mapping) or (
        option is not None and option is not False and option != 0
    )


def asimov_of(
    names: Sequence[str], settings: Settings, option: Any, started: Collection[str]
) -> Asimov:
    """Where the option `asimov` expects its data. `started` have a start that a user has set."""
    values = dict(zip(names, settings.inits.tolist(), strict=True))
    given = None if isinstance(option, int | np.bool_) else option
    chosen = {names[i]: _number("asimov", names[i], x) for i, x in entries("asimov", given, names)}
    return Asimov(values | chosen, frozenset(chosen), frozenset(started))


def _number(option: str, name: str, value: Any) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except (TypeError, OverflowError):
        pass
    raise InputError(f"{option}: '{name}' needs one finite number, not {value!r}.")


def _bounds(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = pair
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        if float(low) <= high and low < math.inf and high > -math.inf:
            return low, float(high)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"bounds: '{name}' needs (low, high) with the lower first, not {pair!r}.")
