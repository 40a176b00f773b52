"""The result of a cross-check, and the verdict that follows from its figures."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from profilecov.checking.profiles import Profile
from profilecov.display import Table, Tabular, rounded
from profilecov.errors import listing
from profilecov.gaussian.arrays import Array
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance

CURVATURE_TOLERANCE = 0.01
HESSE_TOLERANCE = 0.05
_ADVICE = {
    "gaussian": "You can use the covariance in place of the likelihood.",
    "non-gaussian": "Quote the intervals, and in fits use {} rather than the covariance.",
    "lower": "Start the fit from that point, and use {} rather than the covariance.",
    "at-bound": "Widen the bound if physics allows; else quote the intervals and use {}.",
    "mismatch": "Do not use these errors; a check with the pyhf engine shows which side is off.",
}


@dataclass(frozen=True, eq=False)
class LowerMinimum:
    """A point whose −2 ln L lies `depth` below the best fit, and what differs most there."""

    depth: float
    values: Mapping[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class CrossCheck(Tabular):
    """MIGRAD's profile of the likelihood beside the analytic Hessian update.

    Attributes
    ----------
    joint
        The joint covariance under test.
    numeric
        The covariance of B from the curvature of MIGRAD's profile; None if MIGRAD failed.
    profiles
        The scanned profile of each B.
    tolerance
        How far an interval's end may lie from ±σ, relative to σ, for the verdict "gaussian".
    engine
        Whose likelihood MIGRAD ran on: "compiled", "pyhf" or "minuit".
    pyhf_difference, pyhf_agrees
        The largest difference from pyhf's own −2 ln L at the points visited, and whether rounding
        explains it. None if that was not checked.
    hesse_errors
        HESSE's error of each B, if asked for; NaN if HESSE failed.
    lower_minimum
        A better minimum that the profiles came across, if any.
    """

    joint: JointCovariance
    numeric: Covariance | None
    profiles: Mapping[str, Profile]
    tolerance: float
    engine: str
    pyhf_difference: float | None = None
    pyhf_agrees: bool | None = None
    hesse_errors: Array | None = None
    lower_minimum: LowerMinimum | None = None

    @property
    def analytic(self) -> Covariance:
        """The covariance of B from the Hessian update."""
        return self.joint.profiled

    @property
    def best_fit(self) -> Array:
        """The best-fit B. On a bound, it is not the centre of the Gaussian."""
        assert self.joint.fit is not None
        return np.array([self.joint.fit[name] for name in self.joint.names])

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """For each B, the lower and upper value at which the profile's −2 ln L has risen by 1."""
        return {name: profile.interval for name, profile in self.profiles.items()}

    @property
    def curvature_difference(self) -> float:
        """The largest relative difference between the two errors, in any direction of B."""
        if self.numeric is None:
            return np.inf
        ratio = self.analytic.whiten(self.analytic.whiten(self.numeric.matrix).T)
        return float(np.abs(np.sqrt(np.abs(np.linalg.eigvalsh(ratio))) - 1).max())

    @property
    def verdict(self) -> str:
        """One of "gaussian", "non-gaussian", "at-bound" and "mismatch"."""
        return self._judgement()[0]

    @property
    def reason(self) -> str:
        """What decided the verdict."""
        return self._judgement()[1]

    @property
    def advice(self) -> str:
        """What to do next."""
        found_lower = self.lower_minimum is not None and self.verdict == "non-gaussian"
        is_compiled = self.joint.fit is not None and self.joint.fit.hessian == "analytic"
        exact = "ProfiledCost" if is_compiled else "the likelihood itself"
        return _ADVICE["lower" if found_lower else self.verdict].format(exact)

    def _offsets(self) -> Array:
        """The ends of each interval, measured from the best fit."""
        return np.array(list(self.intervals.values())) - self.best_fit[:, None]

    def _judgement(self) -> tuple[str, str]:
        names, difference = self.joint.names, self.curvature_difference
        if self.pyhf_agrees is False:
            return "mismatch", f"Our -2 ln L differs from pyhf's by {self.pyhf_difference:.2g}."
        if self.numeric is None:
            return "mismatch", "MIGRAD found no valid profile around the best fit."
        if not difference <= CURVATURE_TOLERANCE:
            return "mismatch", f"MIGRAD's errors differ from the analytic ones by {difference:.1%}."
        if (lower := self.lower_minimum) is not None:
            where = ", ".join(f"{name} = {value:.4g}" for name, value in lower.values.items())
            return (
                "non-gaussian",
                f"-2 ln L is {lower.depth:.3g} lower at another minimum: {where}.",
            )
        if bounded := [name for name in names if any(self.profiles[name].cut)]:
            return "at-bound", f"A bound cuts the interval of {listing(bounded)}."
        if failed := [name for name in names if np.isnan(self.profiles[name].rises).any()]:
            return "non-gaussian", f"MIGRAD failed along the profile of {listing(failed)}."
        misses = np.abs(self._offsets() / self.analytic.errors[:, None] - (-1, 1)).max(axis=1)
        if not misses.max() <= self.tolerance:
            return "non-gaussian", (
                f"The curvatures agree, but an end of the interval of '{names[misses.argmax()]}' "
                f"is {misses.max():.0%} from ±σ."
            )
        return (
            "gaussian",
            f"The curvatures agree, and all intervals are within {misses.max():.1%} of ±σ.",
        )

    def _hesse_notes(self) -> list[str]:
        if self.hesse_errors is None:
            return []
        ratios = self.hesse_errors / self.analytic.errors
        if np.isnan(ratios).any():
            return ["HESSE failed."]
        worst = int(np.abs(np.log(ratios.clip(1e-300))).argmax())
        if abs(ratios[worst] - 1) <= HESSE_TOLERANCE:
            return [f"HESSE agrees within {HESSE_TOLERANCE:.0%}."]
        name = self.joint.names[worst]
        return [
            f"HESSE is off: its error on '{name}' is {ratios[worst]:.2g} times the analytic one."
        ]

    def to_dict(self) -> dict[str, Any]:
        """The verdict and every figure behind it, for JSON."""
        return {
            "verdict": self.verdict,
            "reason": self.reason,
            "advice": self.advice,
            "engine": self.engine,
            "tolerance": self.tolerance,
            "names": self.joint.names,
            "best_fit": self.best_fit,
            "fit": self.joint.fit and self.joint.fit.to_dict(),
            "stat_errors": self.joint.stat.errors,
            "analytic_errors": self.analytic.errors,
            "numeric_errors": self.numeric and self.numeric.errors,
            "numeric_covariance": self.numeric and self.numeric.matrix,
            "hesse_errors": self.hesse_errors,
            "curvature_difference": self.curvature_difference,
            "pyhf_difference": self.pyhf_difference,
            "intervals": self.intervals,
            "profiles": {name: asdict(profile) for name, profile in self.profiles.items()},
            "lower_minimum": self.lower_minimum and asdict(self.lower_minimum),
        }

    def __repr__(self) -> str:
        return f"<CrossCheck: {self.verdict}. {self.reason}>"

    def tables(self) -> list[Table]:
        return [*self.joint.tables(), self.table()]

    def table(self) -> Table:
        """The errors side by side, and the verdict."""
        errors = self.analytic.errors
        columns = {
            "stat": self.joint.stat.errors,
            "analytic": errors,
            "MIGRAD": errors * np.nan if self.numeric is None else self.numeric.errors,
            **({} if self.hesse_errors is None else {"HESSE": self.hesse_errors}),
        }
        rows = [
            (
                name,
                *(rounded(column[row], errors[row], digits=4) for column in columns.values()),
                *(rounded(offset, errors[row], signed=True) for offset in offsets),
            )
            for row, (name, offsets) in enumerate(
                zip(self.joint.names, self._offsets(), strict=True)
            )
        ]
        notes = [f"Verdict: {self.verdict}. {self.reason} {self.advice}"]
        if self.numeric is not None:
            notes.append(
                f"The errors differ by a fraction {self.curvature_difference:.0e} at most, in any "
                "direction, correlations included. stat freezes the nuisance parameters."
            )
        if self.pyhf_agrees:
            notes.append(f"pyhf's own logpdf confirms every point to {self.pyhf_difference:.0e}.")
        title = "Cross-check against MIGRAD's profile"
        return Table(title, ("name", *columns, "lower", "upper"), rows, notes + self._hesse_notes())
