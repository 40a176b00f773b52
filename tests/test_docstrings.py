"""The examples in the docstrings give what they show."""

import doctest
import pkgutil
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pyhf
import pytest
from iminuit import Minuit
from locations import ROOT

import profilecov as pc

# What docs/reference.md says that the examples take for granted.
IMPORTED = {"pc": pc, "np": np, "pyhf": pyhf, "Minuit": Minuit, "Path": Path}
MODULES = [each.name for each in pkgutil.walk_packages(pc.__path__, "profilecov.")]
EXAMPLES = [
    example
    for name in MODULES
    if not name.endswith("__main__")
    for example in doctest.DocTestFinder().find(import_module(name), globs=IMPORTED)
    if example.examples
]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name.rpartition(".")[2])
def test_an_example(example, tmp_path, monkeypatch, use_optimizer):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_the_main_names_have_one():
    main = {name for name in pc.__all__ if name.islower() and callable(getattr(pc, name))}
    main |= {"Covariance", "JointCovariance", "Likelihood", "Profile", "Constraint", "Optimizer"}
    main |= {"Analysis", "Surrogate"}
    shown = {example.name.rpartition(".")[2] for example in EXAMPLES}
    assert main <= shown
