"""Everything that one run of the main job found."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.surrogate import Surrogate


class Check(Protocol):
    """A cross-check, as far as a file needs to know it."""

    def to_dict(self) -> Mapping[str, Any]:
        """The figures and the verdict, for JSON."""


@dataclass(frozen=True, eq=False)
class Record:
    """The result of `profilecov run`.

    Attributes
    ----------
    joint
        The covariance of the parameters of interest and the nuisance parameters.
    covariance
        The profiled covariance after regularisation.
    check
        The cross-check, if one was made.
    settings
        The options of the run.
    surrogate
        The profile likelihood in a form that needs no workspace, if one was built.
    """

    joint: JointCovariance
    covariance: Covariance
    check: Check | None
    settings: Mapping[str, Any]
    surrogate: Surrogate | None = None

    @property
    def asimov(self) -> bool:
        """Whether it is from Asimov data."""
        return self.joint.asimov
