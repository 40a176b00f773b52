"""Where the tests find their input."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "data" / "cases"
SHARED = ROOT.parent / "shared" / "data"


def shared(relative):
    """A file of the public reference data; the test skips where that folder is absent."""
    if not SHARED.is_dir():
        pytest.skip("the public reference data in ../shared/data is not here")
    return SHARED / relative
