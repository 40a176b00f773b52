"""The main job in one call: covariance, cross-check and regularisation."""

from dataclasses import dataclass
from typing import Any

from profilecov.checking.crosscheck import MOST_PARAMETERS, crosscheck
from profilecov.checking.verdict import CrossCheck
from profilecov.display import Table, Tabular
from profilecov.formats.own.record import Record
from profilecov.gaussian.regularization.eigenvalues import checked_threshold
from profilecov.gaussian.regularization.report import DEFAULT_THRESHOLD
from profilecov.inference.adapters import as_fittable, joint_of
from profilecov.inference.fittable import Patterns
from profilecov.workspaces.documents import is_path


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Record, Tabular):
    """`.joint`, its `.check` (None if there was none) and the regularised `.covariance` of B."""

    check: CrossCheck | None

    def to_dict(self) -> dict[str, Any]:
        """The figures for B, the check and the regularisation, for JSON."""
        report = self.covariance.regularization
        return {
            **self.joint.to_dict(),
            "check": self.check and self.check.to_dict(),
            "regularized": self.covariance.matrix,
            "regularization": report and report.to_dict(),
            "settings": self.settings,
        }

    def __repr__(self) -> str:
        verdict = self.check.verdict if self.check else "not checked"
        return f"<Analysis of {self.joint!r}: {verdict}>"

    def tables(self) -> list[Table]:
        unchecked = Table("Cross-check", notes=[f"Not done: {self.settings.get('unchecked')}."])
        report = self.covariance.regularization
        return [
            *self.joint.tables(),
            self.check.table() if self.check else unchecked,
            *(report.tables() if report else []),
        ]


def run(
    source: Any,
    pois: Patterns = None,
    *,
    threshold: float | None = None,
    check: bool = True,
    verify: bool = True,
    hesse: bool = False,
    engine: str = "compiled",
    tolerance: float = 0.1,
    progress: bool | None = None,
    **options: Any,
) -> Analysis:
    """Fit a model, cross-check the covariance, and regularise it at `threshold`, by default 4.

    The other options are those of `crosscheck`. The check is left out, and the result says so, if
    `check` is false or the model has more parameters than MIGRAD can handle.
    """
    threshold = checked_threshold(DEFAULT_THRESHOLD if threshold is None else threshold)
    fittable = as_fittable(source, **options)
    checking: dict[str, Any] = {
        "verify": verify,
        "hesse": hesse,
        "engine": engine,
        "tolerance": tolerance,
    }
    origin = fittable.label
    settings = {"source": origin, "threshold": threshold, **checking}
    for key, value in options.items():
        if is_path(value) or isinstance(value, bool):
            settings[key] = str(value) if is_path(value) else value
    count, outcome = int((~fittable.settings.fixed).sum()), None
    if check and count <= MOST_PARAMETERS:
        outcome = crosscheck(fittable, pois, progress=progress, **checking)
    else:
        too_many = f"MIGRAD profiles at most {MOST_PARAMETERS} parameters, and there are {count}"
        settings["unchecked"] = too_many if check else "it was not asked for"
    joint = outcome.joint if outcome else joint_of(fittable, pois)
    settings["pois"] = joint.names
    return Analysis(joint, joint.profiled.regularize(threshold), outcome, settings)
