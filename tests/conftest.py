import os

import numpy as np
import pyhf
import pytest
from hypothesis import HealthCheck, settings

import profilecov as pc

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("PROFILECOV_FUZZ_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture
def use_optimizer():
    """Sets pyhf's optimizer for one test; by default ours."""
    before = pyhf.get_backend()
    yield lambda optimizer=None: pyhf.set_backend("numpy", optimizer or pc.Optimizer())
    pyhf.set_backend(*before)
