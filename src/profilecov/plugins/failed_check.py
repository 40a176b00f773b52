"""The warning for a constraint made from a covariance that does not describe its likelihood."""

import warnings

from profilecov.errors import NonGaussianWarning


def warn_if_failed(covariance: object) -> None:
    """Warn the caller's caller if the covariance carries the record of a failed cross-check."""
    check = getattr(covariance, "check", None)
    if check is not None and check.verdict not in ("gaussian", "unconfirmed"):
        warnings.warn(
            f"The check of this covariance says '{check.verdict}'. {check.reason} As a constraint "
            "it may give wrong intervals. Use the surrogate, which follows the likelihood: "
            "run(...).surrogate, or load(path, surrogate=True) for a saved run.",
            NonGaussianWarning,
            stacklevel=3,
        )
