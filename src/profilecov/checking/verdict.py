"""The result of a cross-check, and the verdict that follows from its figures."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from profilecov.arrays import Array
from profilecov.checking import wording
from profilecov.checking.judge import CURVATURE_TOLERANCE, error_difference
from profilecov.checking.probing import Deviation
from profilecov.checking.scans import Scan
from profilecov.display import Table, Tabular
from profilecov.errors import listing
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.inference.profile.findings import Rival, place_text
from profilecov.intervals import piece_around
from profilecov.provenance.verdict import CheckSummary

# How far, in σ, MIGRAD's rise at the end of an interval may lie from the profile's.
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


class _Judgement(NamedTuple):
    verdict: str
    reason: str


@dataclass(frozen=True, eq=False)
class LowerMinimum:
    """A point whose −2 ln L lies `depth` below the best fit, and what differs most there."""

    depth: float
    values: Mapping[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class CrossCheck(Tabular):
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
        return self.analytic.require_values("a cross-check")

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
        return self._judgement.verdict

    @property
    def reason(self) -> str:
        """What decided the verdict."""
        return self._judgement.reason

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
        narrow, wide, reason = {}, {}, self.reason
        for (name, scan), value in zip(self.profiles.items(), self.best_fit, strict=True):
            narrow[name] = piece_around(scan.pieces68, value)
            wide[name] = piece_around(scan.pieces95, value)
        # The summary has one piece of each interval, so it must name the others.
        reason = " ".join([reason, *wording.further_pieces(self)])
        return CheckSummary(self.verdict, reason, self.reach, narrow, wide, self.asimov)

    @cached_property
    def _judgement(self) -> _Judgement:
        if reason := self._mismatch():
            return _Judgement("mismatch", reason)
        if (lower := self.lower_minimum) is not None:
            reason = f"-2 ln L is {lower.depth:.3g} lower at another minimum: {self.rivals[0]}."
            return _Judgement("non-gaussian", reason)
        if bounded := [name for name, scan in self.profiles.items() if any(scan.cut)]:
            return _Judgement("at-bound", f"A bound cuts the 68% interval of {listing(bounded)}.")
        if reason := self._misshapen():
            return _Judgement("non-gaussian", reason)
        close = f"Out to 2σ, the Gaussian is within {self.worst.gap:.2f}σ of the profile"
        if self.failed_probes or any(s.has_gaps for s in self.profiles.values()):
            return _Judgement(
                "unconfirmed", f"{close} wherever the fits converged, but some failed."
            )
        if self.numeric is None or self.unconfirmed_ends:
            return _Judgement("unconfirmed", f"{close}, but MIGRAD failed to confirm it.")
        return _Judgement("gaussian", f"{close}.")

    @property
    def unconfirmed_ends(self) -> list[str]:
        """The parameters of interest with an end of an interval at which MIGRAD failed."""
        return [name for name, scan in self.profiles.items() if np.isnan(scan.confirmed).any()]

    def _mismatch(self) -> str | None:
        if self.pyhf_agrees is False:
            return f"Our -2 ln L differs from pyhf's by {self.pyhf_difference:.2g}."
        if (difference := self.curvature_difference) > CURVATURE_TOLERANCE:
            return f"MIGRAD's errors differ from the analytic ones by {difference:.1%}."
        for name, scan in self.profiles.items():
            for value, theirs, ours in scan.confirmed:
                if abs(np.sqrt(abs(theirs)) - np.sqrt(abs(ours))) > END_TOLERANCE:
                    return (
                        f"At {name} = {value:.4g}, MIGRAD finds a rise of {theirs:.3g} where our "
                        f"profile has {ours:.3g}."
                    )
        return None

    def _misshapen(self) -> str | None:
        worst = self.worst
        if worst.gap > self.tolerance:
            moves = np.abs(np.array(list(worst.values.values())) - self.best_fit)
            rows = sorted(np.argsort(-moves / self.analytic.errors)[:3])
            shown = {self.joint.names[row]: worst.values[self.joint.names[row]] for row in rows}
            place = place_text(shown) + (" and so on" if len(shown) < len(moves) else "")
            if worst.is_minimum:
                return (
                    f"The likelihood has another minimum at {place}, which the Gaussian puts "
                    f"{worst.gaussian**0.5:.1f}σ away."
                )
            if np.isinf(worst.exact):
                return f"The likelihood is zero at {place}, within 2σ of the best fit."
            return (
                f"The Gaussian is off by up to {worst.gap:.2f}σ: it gives a rise of "
                f"{worst.gaussian:.2f} where the profile has {max(worst.exact, 0):.2f}, "
                f"at {place}."
            )
        for name, scan in self.profiles.items():
            if np.isinf([scan.pieces95[0].lower, scan.pieces95[-1].upper]).any():
                return f"The 95% interval of '{name}' has no end."
        return None

    def to_dict(self) -> dict[str, Any]:
        """The verdict and every figure behind it, for JSON."""
        numeric = self.numeric
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "advice": self.advice,
            "reach": self.reach,
            "worst": {**asdict(self.worst), "gap": self.worst.gap},
            "engine": self.engine,
            "tolerance": self.tolerance,
            "names": self.joint.names,
            "best_fit": self.best_fit,
            "fit": self.joint.fit and self.joint.fit.to_dict(),
            "stat_errors": self.joint.stat.errors,
            "analytic_errors": self.analytic.errors,
            "numeric_errors": numeric and numeric.errors,
            "numeric_covariance": numeric and numeric.matrix,
            "hesse_errors": self.hesse_errors,
            "curvature_difference": self.curvature_difference,
            "pyhf_points": self.pyhf_points,
            "pyhf_difference": self.pyhf_difference,
            "solved_inside": self.solved_inside,
            "intervals": self.intervals,
            "intervals95": self.intervals95,
            "profiles": {name: scan.to_dict() for name, scan in self.profiles.items()},
            "rivals": [asdict(rival) for rival in self.rivals],
            "lower_minimum": self.lower_minimum and asdict(self.lower_minimum),
            "notes": wording.confirmation(self),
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
        return [*self.joint.tables(), wording.errors_table(self), self.table()]

    def table(self) -> Table:
        """The intervals beside the Gaussian's, and the verdict."""
        return wording.verdict_table(self)
