"""The main job in one call: covariance, cross-check, regularisation and surrogate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from profilecov.checks.crosscheck import DEFAULT_TOLERANCE, CheckOptions, check_profile
from profilecov.checks.verdict import CrossCheck, errors_table, verdict_table
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.covariances.regularization import checked_threshold
from profilecov.covariances.regularization_report import DEFAULT_THRESHOLD
from profilecov.display import Table
from profilecov.errors import FitError
from profilecov.likelihoods.building import with_model_options
from profilecov.likelihoods.covariances import as_fittable, joint_of
from profilecov.likelihoods.defined import DependentQuantitiesError
from profilecov.names import Patterns
from profilecov.profiles.profiler import Profiler
from profilecov.results import Result
from profilecov.surrogates import building
from profilecov.surrogates.result import Surrogate
from profilecov.workspaces.source import is_path

# In σ. A surrogate that is further off than a Gaussian may be is not recommended in its place.
_USABLE = 0.1
_NOT_ASKED = "it was not asked for"
_SHAPING_OPTIONS = ("bounds", "inits", "fixed", "mask", "define", "asimov")


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Result):
    """The result of `run`, which prints as a summary and can be given to `save`.

    Attributes
    ----------
    joint
        The covariance of the parameters of interest and the nuisance parameters, as fitted.
    covariance
        The profiled covariance of the parameters of interest, after regularisation.
    check
        How well the fitted covariance describes the likelihood.
    surrogate
        The profile likelihood in a form that needs no workspace. It is not regularised.
    settings
        The options of the run. Where the check or the surrogate is None, they say why, under
        "unchecked" or "no_surrogate".

    Examples
    --------
    >>> analysis = pc.run("examples/workspace.json", "mu_bin1", surrogate=False)
    >>> analysis.covariance.names, analysis.surrogate
    (('mu_bin1',), None)
    """

    joint: JointCovariance
    covariance: Covariance
    check: CrossCheck | None
    settings: Mapping[str, Any]
    surrogate: Surrogate | None = None

    @property
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self.joint.asimov

    def _figures(self) -> dict[str, Any]:
        return {
            **self.joint._figures(),
            "check": self.check,
            "regularized": self.covariance.matrix,
            "regularization": self.covariance.regularization,
            **self._attributes("surrogate", "settings"),
        }

    def __repr__(self) -> str:
        verdict = self.check.verdict if self.check else "not checked"
        return f"<Analysis of {self.joint!r}: {verdict}>"

    def tables(self) -> list[Table]:
        report = self.covariance.regularization
        return [
            *self.joint.tables(),
            *(report.tables() if report else []),
            *self._check_tables(),
            *self._surrogate_tables(),
        ]

    def _check_tables(self) -> list[Table]:
        if (check := self.check) is None:
            return [Table("Cross-check", notes=[f"Not done: {self.settings.get('unchecked')}."])]
        if check.hesse_errors is None and check.verdict != "mismatch":
            return [verdict_table(check)]
        return [errors_table(check), verdict_table(check)]

    def _surrogate_tables(self) -> list[Table]:
        """Nothing, unless the covariance will not do or the surrogate could not be built."""
        is_needed = self.check is not None and self.check.verdict in ("non-gaussian", "at-bound")
        if self.surrogate is None:
            why = self.settings.get("no_surrogate")
            shown = is_needed or why != _NOT_ASKED
            return [Table("Surrogate", notes=[f"Not built: {why}."])] * shown
        where = (
            "It is .surrogate of this result, and load(path, surrogate=True) of one saved as "
            ".json or .zip."
        )
        advice = f"Use it as the constraint. {where}"
        if self.surrogate.accuracy > _USABLE or self.surrogate.worst_error > 5 * _USABLE:
            advice = f"That is too rough to rely on: where you can, use ProfiledCost. {where}"
        notes, report = [self.surrogate.notes()[0], advice], self.covariance.regularization
        if report and report.modes_raised:
            notes.append("Unlike the covariance, it is not regularised: see its .regularize().")
        return [Table("Surrogate", notes=notes)] * is_needed


@with_model_options
def run(
    source: Any,
    pois: Patterns | None = None,
    *,
    threshold: float | None = None,
    check: bool = True,
    surrogate: bool = True,
    verify: bool = True,
    hesse: bool = False,
    engine: str = "compiled",
    tolerance: float = DEFAULT_TOLERANCE,
    progress: bool | None = None,
    **options: Any,
) -> Analysis:
    """Fit a model once, then cross-check and regularise its covariance, and build its surrogate.

    Parameters
    ----------
    source, pois, **options
        As for `from_pyhf`. The source may also be an `iminuit.Minuit`.
    threshold
        That of `JointCovariance.regularize`, by default 4. `math.inf` changes nothing.
    check, surrogate
        Whether to make the cross-check, and whether to build the surrogate.
    verify, hesse, engine, tolerance, progress
        As for `crosscheck`.

    Returns
    -------
    Analysis
        The joint covariance, the regularised covariance, the cross-check and the surrogate.

    Examples
    --------
    >>> analysis = pc.run("examples/workspace.json", "mu_bin1")
    >>> analysis.covariance.errors.round(3)
    array([0.057])
    >>> analysis.check.verdict
    'non-gaussian'
    """
    threshold = checked_threshold(DEFAULT_THRESHOLD if threshold is None else threshold)
    checking = CheckOptions(verify, hesse, engine, tolerance, progress=progress)
    fittable = as_fittable(source, **options)
    settings = {"source": fittable.label, "threshold": threshold, **_recorded(options)}
    settings.update(verify=verify, hesse=hesse, engine=engine, tolerance=tolerance)
    outcome = built = None
    try:
        profile = Profiler.of_fit(fittable, pois)
    except DependentQuantitiesError:
        joint = joint_of(fittable, pois)
        missing = "the quantities depend on each other, so they have no joint profile"
    else:
        outcome = check_profile(profile, checking) if check else None
        joint, missing = outcome.joint if outcome else profile.expansion.joint(), _NOT_ASKED
        try:
            built = building.surrogate_of(profile) if surrogate else None
        except FitError as error:
            settings["no_surrogate"] = str(error).rstrip(".")
    if outcome is None:
        settings["unchecked"] = missing
    if built is None:
        settings.setdefault("no_surrogate", missing)
    settings["pois"] = joint.names
    return Analysis(joint, joint.regularize(threshold), outcome, settings, built)


def _recorded(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those options that shape the model and are small enough to keep with the result."""
    return {
        key: str(value) if is_path(value) else value
        for key, value in options.items()
        if is_path(value) or isinstance(value, bool) or (key in _SHAPING_OPTIONS and value)
    }
