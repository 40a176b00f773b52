"""The exact profile likelihood: its values, intervals, contours and rival minima."""

from profilecov.inference.profile.exact import Profile, as_profile
from profilecov.inference.profile.findings import Rival

__all__ = ["Profile", "Rival", "as_profile"]
