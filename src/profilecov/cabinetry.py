"""The functions of `cabinetry.fit`, with the same arguments and results, on our fits.

A script changes `cabinetry.fit.` to `pc.cabinetry.`. This needs the 'cabinetry' extra.
"""

from typing import Any

from profilecov.plugins.cabinetry import cabinetry_fit, fit, limit, ranking, scan, significance

__all__ = ["fit", "limit", "ranking", "scan", "significance"]


def __getattr__(name: str) -> Any:
    # The rest of cabinetry.fit is cabinetry's own, and is imported only when it is used.
    if name == "print_results" or name.endswith("Results"):
        return getattr(cabinetry_fit(), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
