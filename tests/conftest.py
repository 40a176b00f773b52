"""Fixtures, and the environment variables that docs/architecture.md lists."""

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

BACKEND = os.environ.get("PROFILECOV_TEST_BACKEND", "numpy")
pyhf.set_backend(BACKEND)


def pytest_report_header():
    return f"pyhf {pyhf.__version__} on {pyhf.tensorlib.name}"


def failed_if_skipped(report):
    """With all data and extras present, a skip is a test that has silently stopped checking."""
    if os.environ.get("PROFILECOV_NO_SKIPS") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]}, but PROFILECOV_NO_SKIPS is set."
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return failed_if_skipped((yield))


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture
def use_optimizer():
    """Sets pyhf's optimizer for one test; by default ours."""
    before = pyhf.get_backend()
    yield lambda optimizer=None: pyhf.set_backend(BACKEND, optimizer or pc.Optimizer())
    pyhf.set_backend(*before)


@pytest.fixture
def mutable_tensors(use_optimizer):
    """pyhf on NumPy for a test that edits a model's arrays in place, which JAX forbids."""
    pyhf.set_backend("numpy")
