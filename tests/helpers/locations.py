"""Where the tests find their input."""

import json
from pathlib import Path

import pytest

from profilecov import Covariance

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "data" / "cases"
SHARED = ROOT.parent / "shared" / "data"


def case(name):
    """One of the covariances in data/cases."""
    stored = json.loads((CASES / f"{name}.json").read_text())
    return Covariance(stored["covariance"], stored["values"], stored["names"])


def shared(relative):
    """A file of the public reference data; the test skips where that folder is absent."""
    if not SHARED.is_dir():
        pytest.skip("the public reference data in ../shared/data is not here")
    return SHARED / relative
