"""What a cross-check found, in the form that travels with a covariance."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from profilecov.display import Table, rounded
from profilecov.errors import NonGaussianWarning
from profilecov.intervals import Interval
from profilecov.results import Result

_INHERITED = "It contains a covariance that failed its cross-check. "
_UNSCALED = " Any value of a quantity in this reason is from before it was scaled."


class QuotedValue(NamedTuple):
    """A value of one quantity within a sentence, with its text there."""

    name: str
    value: float
    text: str

    def __str__(self) -> str:
        return self.text


Wording: TypeAlias = tuple[str | QuotedValue, ...]


def as_text(parts: Iterable[str | QuotedValue]) -> str:
    """The sentence that these parts make."""
    return "".join(map(str, parts))


def place_wording(values: Mapping[str, float]) -> Wording:
    """Parameters with their values."""
    parts: Wording = ()
    for name, x in values.items():
        parts += (", " * bool(parts) + f"{name} = ", QuotedValue(name, x, f"{x:.4g}"))
    return parts


def pieces_wording(name: str, pieces: Iterable[Interval], error: float) -> Wording:
    """The stretches of an interval, as `Interval.text` writes each."""
    parts: Wording = ()
    for piece in pieces:
        lower, upper = (QuotedValue(name, end, rounded(end, error)) for end in piece[:2])
        low_star, high_star = ("*" * bool(bound) for bound in piece[2:])
        parts += (" and " * bool(parts), lower, f"{low_star} to ", upper, high_star)
    return parts


@dataclass(frozen=True)
class CheckSummary(Result):
    """The outcome of comparing a covariance with the exact profile likelihood.

    Attributes
    ----------
    verdict, reason
        Those of the cross-check.
    reach
        Out to how many σ the Gaussian stays within 0.1σ of the profile, if that is known.
    intervals68, intervals95
        The profile-likelihood intervals, by name.
    parts
        The reason with its values of quantities apart, so that their units can change. Files of
        version 2 lack it.
    """

    verdict: str
    reason: str
    reach: float | None
    intervals68: Mapping[str, Interval]
    intervals95: Mapping[str, Interval]
    asimov: bool = field(default=False, compare=False)
    parts: Wording = field(default=(), compare=False)

    def __post_init__(self) -> None:
        # A file keeps only whether a bound sets an end, and the names may change anyway.
        for key in ("intervals68", "intervals95"):
            marked = {
                name: Interval(lower, upper, bool(is_low_cut), bool(is_high_cut))
                for name, (lower, upper, is_low_cut, is_high_cut) in getattr(self, key).items()
            }
            object.__setattr__(self, key, marked)

    @property
    def has_failed(self) -> bool:
        """Whether the Gaussian was found not to follow the likelihood."""
        return self.verdict not in ("gaussian", "unconfirmed")

    def inherited(self) -> "CheckSummary | None":
        """What still holds for whatever is made from the covariance: a failure, and no more."""
        if not self.has_failed:
            return None
        start = "" if self.reason.startswith(_INHERITED) else _INHERITED
        parts = (start, *self.parts) if start and self.parts else self.parts
        return CheckSummary(self.verdict, start + self.reason, None, {}, {}, self.asimov, parts)

    def restricted(self, names: Mapping[str, str]) -> "CheckSummary":
        """The summary for the quantities in {old name: new name}."""
        narrow, wide = (
            {new: intervals[old] for old, new in names.items() if old in intervals}
            for intervals in (self.intervals68, self.intervals95)
        )
        parts = tuple(
            part if isinstance(part, str) else part._replace(name=names.get(part.name, part.name))
            for part in self.parts
        )
        return replace(self, intervals68=narrow, intervals95=wide, parts=parts)

    def sentence(self) -> str:
        """The verdict and its reason."""
        return f"Verdict: {self.verdict}. {self.reason}"

    def scaled(self, factors: Mapping[str, float]) -> "CheckSummary":
        """The summary in other units: each of these quantities is multiplied by its factor."""

        def in_new_units(part: str | QuotedValue) -> str | QuotedValue:
            if isinstance(part, str) or part.name not in factors:
                return part
            return QuotedValue(part.name, value := part.value * factors[part.name], f"{value:.4g}")

        narrow, wide = (
            {
                name: Interval(lower * factors[name], upper * factors[name], *cuts)
                for name, (lower, upper, *cuts) in intervals.items()
            }
            for intervals in (self.intervals68, self.intervals95)
        )
        parts = tuple(map(in_new_units, self.parts or (self.reason, _UNSCALED)))
        return replace(
            self, reason=as_text(parts), parts=parts, intervals68=narrow, intervals95=wide
        )

    def _figures(self) -> dict[str, Any]:
        own = self._attributes("verdict", "reason", "reach", "intervals68", "intervals95")
        return _spelled_out(own)

    def to_document(self) -> dict[str, Any]:
        """All of it, in JSON's types."""
        return self._figures() | {"parts": _spelled_out(self.parts)}

    def tables(self) -> list[Table]:
        wide = self.intervals95
        rows = [
            (name, interval.text(), wide[name].text() if name in wide else "-")
            for name, interval in self.intervals68.items()
        ]
        notes = [self.sentence()]
        if self.reach is not None:
            notes.append(f"The Gaussian is within 0.1σ of the profile out to {self.reach:.2g}σ.")
        if any("*" in cell for row in rows for cell in row[1:]):
            notes.append("* A bound sets this end.")
        return [Table("Profile-likelihood intervals", ("name", "68%", "95%"), rows, notes)]


def warn_if_failed(check: CheckSummary | None) -> None:
    """Warn the caller's caller that it uses a Gaussian which does not follow its likelihood."""
    if check is not None and check.has_failed:
        warnings.warn(
            f"The check of this covariance says '{check.verdict}'. {check.reason} As a constraint "
            "it may give wrong intervals. Use the surrogate, which follows the likelihood: "
            "run(...).surrogate, or load(path, surrogate=True) for a saved run.",
            NonGaussianWarning,
            stacklevel=4,  # The user's call, beyond `checking_options`.
        )


def _spelled_out(item: Any) -> Any:
    """With the numbers that are not finite as text, since JSON has none."""
    if isinstance(item, Mapping):
        return {key: _spelled_out(inner) for key, inner in item.items()}
    if isinstance(item, tuple):
        return list(map(_spelled_out, item))
    if isinstance(item, float):
        return float(item) if math.isfinite(item) else str(item)
    return item
