"""The fits that `Optimizer` has made of one model, kept for those that follow."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError
from profilecov.fitting.minimum import Minimum
from profilecov.fitting.settings import Settings
from profilecov.histfactory.model import Model
from profilecov.inference.likelihoods.compiled import CompiledLikelihood

_MOST_MINIMA = 6
_MOST_POINTS = 256


class Problem(NamedTuple):
    """The data and the settings of a fit, as bytes, so that it can be a key."""

    data: bytes
    inits: bytes
    lower: bytes
    upper: bytes
    fixed: bytes

    @classmethod
    def of(cls, data: Array, settings: Settings) -> "Problem":
        """The key of a fit."""
        return cls(*(array.tobytes() for array in (data, *vars(settings).values())))

    @property
    def settings(self) -> Settings:
        """Its settings."""
        inits, lower, upper = (np.frombuffer(array).copy() for array in self[1:4])
        return Settings(inits, lower, upper, np.frombuffer(self.fixed, bool).copy())


class EarlierFits:
    """Remembers the last few minima with their Hessians, and many more without.

    A fit with the parameter of interest fixed starts from the free fit to the same data, which is
    made first if need be. So the way to a result depends only on what is asked, never on what
    happens to be remembered, and neither does the result.

    Parameters
    ----------
    poi, start
        The position of the parameter of interest, if there is one, and its suggested start.
    """

    def __init__(self, model: Model, poi: int | None, start: float) -> None:
        self.model, self.poi, self.start = model, poi, start
        self.evaluations = 0
        self.minimum = lru_cache(_MOST_MINIMA)(self._minimum)
        self.point = lru_cache(_MOST_POINTS)(self._point)

    def likelihood(self, problem: Problem) -> CompiledLikelihood:
        """The model with the data and the settings of a problem."""
        return CompiledLikelihood(self.model, np.frombuffer(problem.data), problem.settings)

    def _released(self, problem: Problem) -> Problem | None:
        """The free fit that a conditional one starts from."""
        settings, poi = problem.settings, self.poi
        if poi is None or not settings.fixed[poi] or settings.lower[poi] == settings.upper[poi]:
            return None
        settings.fixed[poi] = False
        settings.inits[poi] = np.clip(self.start, settings.lower[poi], settings.upper[poi])
        return Problem.of(np.frombuffer(problem.data), settings)

    def _minimum(self, problem: Problem) -> tuple[CompiledLikelihood, Minimum]:
        """A minimum with its Hessian."""
        likelihood = self.likelihood(problem)
        if self._released(problem) is None:
            minimum = likelihood.minimize()
        else:
            there = replace(likelihood.settings, inits=self.point(problem)[0].copy())
            minimum = likelihood.minimize(there, search=False)
        self.evaluations += minimum.evaluations
        return likelihood, minimum

    def _point(self, problem: Problem) -> tuple[Array, float]:
        """Where the minimum is, and its −ln L."""
        if (released := self._released(problem)) is None:
            minimum = self.minimum(problem)[1]
            return minimum.x, minimum.nll
        with suppress(FitError):
            likelihood, free = self.minimum(released)
            held = np.array([self.poi])
            value = problem.settings.inits[None, held]
            if value == free.x[held]:
                # pyhf divides by zero unless this test statistic is exactly zero.
                return free.x, free.nll
            found = likelihood.refit(free, held, value)
            self.evaluations += found.evaluations
            if np.isfinite(found.nll[0]):
                return found.x[0], float(found.nll[0])
        minimum = self.likelihood(problem).minimize()
        self.evaluations += minimum.evaluations
        return minimum.x, minimum.nll
