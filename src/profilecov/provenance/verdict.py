"""What a cross-check found, in the form that travels with a covariance."""

import math
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from profilecov.display import Table, Tabular
from profilecov.errors import InputError, NonGaussianWarning
from profilecov.intervals import Interval

_INHERITED = "It contains a covariance that failed its cross-check. "
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]?\d+)?"


@dataclass(frozen=True)
class CheckSummary(Tabular):
    """The outcome of comparing a covariance with the exact profile likelihood.

    Attributes
    ----------
    verdict, reason
        Those of the cross-check.
    reach
        Out to how many σ the Gaussian stays within 0.1σ of the profile, if that is known.
    intervals68, intervals95
        The profile-likelihood intervals, by name.
    """

    verdict: str
    reason: str
    reach: float | None
    intervals68: Mapping[str, Interval]
    intervals95: Mapping[str, Interval]
    asimov: bool = field(default=False, compare=False)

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
        reason = _INHERITED + self.reason.removeprefix(_INHERITED)
        return CheckSummary(self.verdict, reason, None, {}, {}, self.asimov)

    def restricted(self, names: Mapping[str, str]) -> "CheckSummary":
        """The summary for the quantities in {old name: new name}."""
        narrow, wide = (
            {new: intervals[old] for old, new in names.items() if old in intervals}
            for intervals in (self.intervals68, self.intervals95)
        )
        return replace(self, intervals68=narrow, intervals95=wide)

    def sentence(self) -> str:
        """The verdict and its reason."""
        return f"Verdict: {self.verdict}. {self.reason}"

    def scaled_reason(self, factors: Mapping[str, float]) -> str:
        """The reason in other units: its places, "name = value", and its pieces of intervals."""

        def scaled(found: re.Match[str]) -> str:
            start, name, numbers = found[1], found[2] or found[3], found[4]
            return start + re.sub(_NUMBER, lambda n: f"{float(n[0]) * factors[name]:.4g}", numbers)

        names = "|".join(map(re.escape, factors))
        starts = rf"(?<!\w)({names}) = |'({names})' is in pieces: "
        return re.sub(rf"({starts})((?<== ){_NUMBER}|(?<=: ).*?(?=\.(?: |$)))", scaled, self.reason)

    def to_document(self) -> dict[str, Any]:
        """Plain JSON, with numbers that are not finite as text."""
        narrow, wide = (
            {
                name: [_plain(lower), _plain(upper), *cuts]
                for name, (lower, upper, *cuts) in intervals.items()
            }
            for intervals in (self.intervals68, self.intervals95)
        )
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "reach": None if self.reach is None else _plain(self.reach),
            "intervals68": narrow,
            "intervals95": wide,
        }

    to_dict = to_document

    @classmethod
    def from_document(cls, document: Any) -> "CheckSummary":
        """The inverse of `to_document`."""
        try:
            narrow, wide = (
                {
                    str(name): Interval(float(lower), float(upper), low_cut, high_cut)
                    for name, (lower, upper, low_cut, high_cut) in document[key].items()
                }
                for key in ("intervals68", "intervals95")
            )
            reach = None if document["reach"] is None else float(document["reach"])
            return cls(str(document["verdict"]), str(document["reason"]), reach, narrow, wide)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                "The summary of the cross-check is damaged. Save the result again."
            ) from error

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
            stacklevel=3,
        )


def _plain(number: float) -> float | str:
    return float(number) if math.isfinite(number) else str(number)
