"""Our own JSON: every number of a result, exactly."""

from typing import Any

from profilecov.display import heading_entries
from profilecov.formats.own.joint_state import to_joint_state
from profilecov.formats.own.record import Record
from profilecov.formats.own.state import HEADER, to_state
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.surrogate import Surrogate


def to_document(result: Any) -> dict[str, Any]:
    """What a JSON file holds for a result."""
    return HEADER | heading_entries(result) | _contents(result)


def _contents(result: Any) -> dict[str, Any]:
    if isinstance(result, Record):
        return _with_joint(result.covariance, result.joint) | {
            "check": None if result.check is None else result.check.to_dict(),
            "settings": result.settings,
            "surrogate": None if result.surrogate is None else result.surrogate.to_document(),
        }
    if isinstance(result, Covariance):
        return _with_joint(result, result.joint)
    if isinstance(result, JointCovariance):
        return HEADER | {"joint": to_joint_state(result)}
    if isinstance(result, Surrogate):
        return HEADER | {"surrogate": result.to_document()}
    header = HEADER | {"result": type(result).__name__}
    return header | dict(result.to_dict()) | header


def _with_joint(covariance: Covariance, joint: JointCovariance | None) -> dict[str, Any]:
    document = HEADER | to_state(covariance)
    if report := covariance.regularization:
        document["regularization"] |= {"figures": report.to_dict()}
    return document if joint is None else document | {"joint": to_joint_state(joint)}
