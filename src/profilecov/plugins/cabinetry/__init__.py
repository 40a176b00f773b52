"""cabinetry's inference on our fits, and our results in the form that its plots take."""

from profilecov.plugins.cabinetry.results import to_cabinetry

__all__ = ["to_cabinetry"]
