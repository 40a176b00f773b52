"""The result of a cross-check: its figures, the verdict that follows, and how that is worded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from profilecov.arrays import NOT_ZERO, Array
from profilecov.checks.judge import CURVATURE_TOLERANCE, error_difference
from profilecov.checks.probing import LONGEST_REACH, REACH_GAP, Deviation
from profilecov.checks.scans import Scan
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.display import WIDTH, Table, rounded
from profilecov.errors import listing
from profilecov.intervals import Interval, piece_around
from profilecov.profiles.minima import Rival, interval_notes
from profilecov.provenance.verdict import (
    CheckSummary,
    QuotedValue,
    Wording,
    as_text,
    pieces_wording,
    place_wording,
)
from profilecov.results import Result

# How far, in σ, MIGRAD's rise at the end of an interval may lie from the profile's. That is a fifth
# of the default tolerance, and far more than either fit leaves unconverged.
END_TOLERANCE = 0.02
_INSTEAD = "In fits, use {}, not the covariance."
_ADVICE = {
    "gaussian": "You can use the covariance in place of the likelihood.",
    "non-gaussian": f"Quote the profile's intervals. {_INSTEAD}",
    "lower": "This is not the best fit. Start the fit from that point.",
    "at-bound": f"Widen the bound if physics allows, or quote the profile's intervals. {_INSTEAD}",
    "unconfirmed": "This says nothing against the covariance, but it lacks a second opinion.",
    "mismatch": "Do not use these errors; a check with the pyhf engine shows which side is off.",
}
# A difference of 5% changes the second digit of an error, which is the last that is quoted.
HESSE_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False)
class LowerMinimum:
    """A point whose −2 ln L lies `depth` below the best fit, and what differs most there."""

    depth: float
    values: Mapping[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class CrossCheck(Result):
    """The analytic covariance beside the exact profile likelihood and MIGRAD's account of it.

    Attributes
    ----------
    joint
        The joint covariance under test. It carries the verdict and the intervals as its `check`.
    numeric
        The profiled covariance from the curvature of MIGRAD's profile; None if MIGRAD failed.
    profiles
        The scan and the intervals of each parameter of interest.
    tolerance
        The largest gap between profile and Gaussian, in σ, for the verdict "gaussian".
    engine
        Whose likelihood MIGRAD ran on: "compiled", "pyhf" or "minuit".
    worst
        Where within 2σ the profile and the Gaussian differ most.
    reach
        Out to how many σ the Gaussian stays within 0.1σ of the profile. It is followed to 5σ.
    rivals
        The other minima within 4 in −2 ln L, lowest first.
    failed_probes
        At how many points within 2σ the profile could not be computed.
    solved_inside
        How many per-bin parameters were solved within each of MIGRAD's calls, and not by MIGRAD.
    pyhf_points, pyhf_difference, pyhf_agrees
        At how many points pyhf's own −2 ln L was computed, its largest difference from ours, and
        whether rounding explains that. None if not checked; no points if pyhf lacks this model.
    hesse_errors
        HESSE's error of each parameter of interest, if asked for; NaN if HESSE failed.
    """

    joint: JointCovariance
    numeric: Covariance | None
    profiles: Mapping[str, Scan]
    tolerance: float
    engine: str
    worst: Deviation
    reach: float
    rivals: tuple[Rival, ...] = ()
    failed_probes: int = 0
    solved_inside: int = 0
    pyhf_points: int | None = None
    pyhf_difference: float | None = None
    pyhf_agrees: bool | None = None
    hesse_errors: Array | None = None

    @property
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self.joint.asimov

    @property
    def analytic(self) -> Covariance:
        """The profiled covariance from the Hessian update."""
        return self.joint.profiled

    @property
    def best_fit(self) -> Array:
        """The best fit of the parameters of interest."""
        return self.analytic._require_values("a cross-check")

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The ends of each parameter of interest's 68% interval, where −2 ln L has risen by 1."""
        return {name: scan.interval for name, scan in self.profiles.items()}

    @property
    def intervals95(self) -> dict[str, tuple[float, float]]:
        """The same at 95%, a rise of 3.84. `profiles` has any further pieces of either."""
        return {name: ends[:2] for name, ends in self.summary.intervals95.items()}

    @property
    def lower_minimum(self) -> LowerMinimum | None:
        """A better minimum than the fit's, if the profile came across one."""
        if not self.rivals or self.rivals[0].rise >= 0:
            return None
        lowest = self.rivals[0]
        return LowerMinimum(-lowest.rise, {**lowest.values, **lowest.moved})

    @property
    def curvature_difference(self) -> float:
        """The largest relative difference between the two errors, in any direction."""
        if self.numeric is None:
            return np.nan
        return error_difference(self.analytic.matrix, self.numeric.matrix)

    @property
    def verdict(self) -> str:
        """One of "gaussian", "non-gaussian", "at-bound", "unconfirmed" and "mismatch"."""
        return self._judgement[0]

    @property
    def reason(self) -> str:
        """What decided the verdict."""
        return as_text(self._judgement[1])

    @property
    def advice(self) -> str:
        """What to do next."""
        if self.lower_minimum is not None and self.verdict == "non-gaussian":
            return _ADVICE["lower"]
        exact = "the cost itself" if self.engine == "minuit" else "ProfiledCost"
        # A surrogate has one minimum, so it cannot stand in for two.
        has_two = self.worst.is_minimum and self.worst.gap > self.tolerance
        return _ADVICE[self.verdict].format(exact if has_two else f"the surrogate or {exact}")

    @cached_property
    def summary(self) -> CheckSummary:
        """The verdict and the intervals, in the form that travels with a covariance."""
        narrow, wide = {}, {}
        for (name, scan), value in zip(self.profiles.items(), self.best_fit, strict=True):
            narrow[name] = piece_around(scan.pieces68, value)
            wide[name] = piece_around(scan.pieces95, value)
        # The summary has one piece of each interval, so it must name the others.
        parts = (*self._judgement[1], *_further_pieces(self))
        reason = as_text(parts)
        return CheckSummary(self.verdict, reason, self.reach, narrow, wide, self.asimov, parts)

    @cached_property
    def _judgement(self) -> tuple[str, Wording]:
        if reason := self._mismatch():
            return "mismatch", reason
        if (lower := self.lower_minimum) is not None:
            start = f"-2 ln L is {lower.depth:.3g} lower at another minimum: "
            return "non-gaussian", (start, *self.rivals[0]._wording, ".")
        if bounded := [name for name, scan in self.profiles.items() if any(scan.cut)]:
            return "at-bound", (f"A bound cuts the 68% interval of {listing(bounded)}.",)
        if reason := self._misshapen():
            return "non-gaussian", reason
        close = f"Out to 2σ, the Gaussian is within {self.worst.gap:.2f}σ of the profile"
        if self.failed_probes or any(s.has_gaps for s in self.profiles.values()):
            return "unconfirmed", (f"{close} wherever the fits converged, but some failed.",)
        if self.numeric is None or self.unconfirmed_ends:
            return "unconfirmed", (f"{close}, but MIGRAD failed to confirm it.",)
        return "gaussian", (f"{close}.",)

    @property
    def unconfirmed_ends(self) -> list[str]:
        """The parameters of interest with an end of an interval at which MIGRAD failed."""
        return [name for name, scan in self.profiles.items() if np.isnan(scan.confirmed).any()]

    def _mismatch(self) -> Wording:
        if self.pyhf_agrees is False:
            return (f"Our -2 ln L differs from pyhf's by {self.pyhf_difference:.2g}.",)
        if (difference := self.curvature_difference) > CURVATURE_TOLERANCE:
            return (f"MIGRAD's errors differ from the analytic ones by {difference:.1%}.",)
        for name, scan in self.profiles.items():
            for value, theirs, ours in scan.confirmed.tolist():
                if abs(np.sqrt(abs(theirs)) - np.sqrt(abs(ours))) > END_TOLERANCE:
                    end = f", MIGRAD finds a rise of {theirs:.3g} where our profile has {ours:.3g}."
                    return "At ", *place_wording({name: value}), end
        return ()

    def _misshapen(self) -> Wording:
        worst = self.worst
        if worst.gap > self.tolerance:
            moves = np.abs(np.array(list(worst.values.values())) - self.best_fit)
            rows = sorted(np.argsort(-moves / self.analytic.errors)[:3])
            shown = {self.joint.names[row]: worst.values[self.joint.names[row]] for row in rows}
            place = (*place_wording(shown), " and so on" * (len(shown) < len(moves)))
            if worst.is_minimum:
                end = f", which the Gaussian puts {worst.gaussian**0.5:.1f}σ away."
                return "The likelihood has another minimum at ", *place, end
            if np.isinf(worst.exact):
                return "The likelihood is zero at ", *place, ", within 2σ of the best fit."
            start = (
                f"The Gaussian is off by up to {worst.gap:.2f}σ: it gives a rise of "
                f"{worst.gaussian:.2f} where the profile has {max(worst.exact, 0):.2f}, at "
            )
            return start, *place, "."
        for name, scan in self.profiles.items():
            if np.isinf([scan.pieces95[0].lower, scan.pieces95[-1].upper]).any():
                return (f"The 95% interval of '{name}' has no end.",)
        return ()

    def _figures(self) -> dict[str, Any]:
        numeric = self.numeric
        return {
            **self._attributes("verdict", "reason", "advice", "reach"),
            "worst": {**vars(self.worst), "gap": self.worst.gap},
            "engine": self.engine,
            "tolerance": self.tolerance,
            "names": self.joint.names,
            "best_fit": self.best_fit,
            "fit": self.joint.fit,
            "stat_errors": self.joint.stat.errors,
            "analytic_errors": self.analytic.errors,
            "numeric_errors": numeric and numeric.errors,
            "numeric_covariance": numeric and numeric.matrix,
            **self._attributes("hesse_errors", "curvature_difference", "pyhf_points"),
            **self._attributes("pyhf_difference", "solved_inside", "intervals", "intervals95"),
            **self._attributes("profiles", "rivals", "lower_minimum"),
            "notes": confirmation(self),
        }

    def to_rows(self) -> list[Any]:
        """A row for each piece of each interval, with the Gaussian's and the verdict, for CSV."""
        ends = ("lower", "upper", "lower_bound", "upper_bound", "gaussian_lower", "gaussian_upper")
        return [("name", "best_fit", "level", *ends, "verdict")] + [
            (name, value, level, *piece, *gaussian, self.verdict)
            for (name, scan), value in zip(self.profiles.items(), self.best_fit, strict=True)
            for level, pieces, gaussian in scan.levels
            for piece in pieces
        ]

    def __repr__(self) -> str:
        return f"<CrossCheck: {self.verdict}. {self.reason}>"

    def tables(self) -> list[Table]:
        return [*self.joint.tables(), errors_table(self), verdict_table(self)]


def verdict_table(check: CrossCheck) -> Table:
    """The profile's intervals beside the Gaussian's, with the verdict and who confirmed what."""
    every = [p for scan in check.profiles.values() for p in scan.pieces68 + scan.pieces95]
    reach = "at least " * (check.reach >= LONGEST_REACH) + f"{check.reach:.1f}σ"
    named = check.lower_minimum is not None and check.verdict == "non-gaussian"
    notes = [
        *interval_notes(every, check.rivals[named:]),
        *confirmation(check),
        f"The Gaussian stays within {REACH_GAP}σ of the profile out to {reach}.",
        f"Verdict: {check.verdict}. {check.reason} {check.advice}",
    ]
    return Table("Cross-check against the profile likelihood", *_intervals(check), notes)


def _intervals(check: CrossCheck) -> tuple[Sequence[str], list[Sequence[str]]]:
    """Columns and rows: a row for each B if that fits a line, else one for each piece."""
    wide: list[Sequence[str]] = [
        ("name", "68% profile", "68% Gaussian", "95% profile", "95% Gaussian")
    ]
    long: list[Sequence[str]] = []
    for (name, scan), error in zip(check.profiles.items(), check.analytic.errors, strict=True):
        cells = [name]
        for level, pieces, ends in scan.levels:
            gaussian = Interval(*ends).text(error)
            cells += [as_text(pieces_wording(name, pieces, error)), gaussian]
            long += [(name, f"{level}%", p.text(error), gaussian) for p in pieces]
        wide.append(cells)
    width = sum(max(map(len, column)) + 2 for column in zip(*wide, strict=True)) - 2
    if width <= WIDTH and len(long) == 2 * len(check.profiles):
        return wide[0], wide[1:]
    return ("name", "level", "profile", "Gaussian"), long


def confirmation(check: CrossCheck) -> list[str]:
    """What MIGRAD and pyhf confirmed, and what they could not."""
    notes, failed = [], check.unconfirmed_ends
    confirmed = [] if failed else ["the intervals"]
    if check.numeric is None:
        notes.append("MIGRAD failed beside the best fit, so it has not confirmed the errors.")
    else:
        confirmed.insert(0, f"the errors (to {max(check.curvature_difference, 1e-15):.0e})")
    if failed:
        notes.append(f"MIGRAD failed at an end of an interval of {listing(failed)}.")
    if confirmed and check.verdict != "mismatch":
        by_pyhf = ", and pyhf the likelihood" if check.pyhf_agrees else ""
        notes.append(f"MIGRAD confirms {' and '.join(confirmed)}{by_pyhf}.")
    elif check.pyhf_agrees:
        notes.append("pyhf confirms the likelihood.")
    if check.pyhf_points == 0:
        notes.append(
            "pyhf cannot compute this model, so MIGRAD is the only judge. It ran on our own "
            "likelihood, which nothing else has confirmed."
        )
    if check.solved_inside:
        notes.append(
            f"MIGRAD varied the shared parameters. The {check.solved_inside} per-bin ones were "
            "solved inside each of its calls."
        )
    return notes


def _further_pieces(check: CrossCheck) -> Iterator[str | QuotedValue]:
    """A sentence for each interval that is in several pieces."""
    for (name, scan), error in zip(check.profiles.items(), check.analytic.errors, strict=True):
        for level, pieces, _ in scan.levels:
            if len(pieces) > 1:
                yield f" The {level}% interval of '{name}' is in pieces: "
                yield from (*pieces_wording(name, pieces, error), ".")


def errors_table(check: CrossCheck) -> Table:
    """The analytic errors beside MIGRAD's, and HESSE's if it was run."""
    errors = check.analytic.errors
    columns = {
        "analytic": errors,
        "MIGRAD": errors * np.nan if check.numeric is None else check.numeric.errors,
        **({} if check.hesse_errors is None else {"HESSE": check.hesse_errors}),
    }
    rows = [
        (name, *(rounded(column[row], errors[row], digits=4) for column in columns.values()))
        for row, name in enumerate(check.joint.names)
    ]
    return Table("Errors from the curvature", ("name", *columns), rows, _hesse_notes(check))


def _hesse_notes(check: CrossCheck) -> list[str]:
    if check.hesse_errors is None:
        return []
    ratios = check.hesse_errors / check.analytic.errors
    if np.isnan(ratios).any():
        return ["HESSE failed."]
    worst = int(np.abs(np.log(ratios.clip(NOT_ZERO))).argmax())
    if abs(ratios[worst] - 1) <= HESSE_TOLERANCE:
        return [f"HESSE agrees within {HESSE_TOLERANCE:.0%}."]
    name = check.joint.names[worst]
    return [f"HESSE is off: its error on '{name}' is {ratios[worst]:.2g} times the analytic one."]
