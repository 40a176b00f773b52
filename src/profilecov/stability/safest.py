"""The safest value to assume for a correlation that is not known."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array, numbers, read_only
from profilecov.display import Table, Tabular
from profilecov.errors import InputError, naming, require_memory
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.regularization.eigenvalues import checked_root
from profilecov.stability.arguments import Subject, covariance_of
from profilecov.stability.mismatch import aligned

Family: TypeAlias = Callable[[float], Subject | ArrayLike]

_ROWS_SHOWN = 11


@dataclass(frozen=True, eq=False)
class SafestCorrelation(Tabular):
    """The x of least risk, and the `risks` over a grid of `candidates`.

    The risk of assuming x is |mean χ² − N|, averaged over the prior on the true x. It is
    infinite where the assumed covariance has no inverse.
    """

    x: float
    risk: float
    ndf: int
    candidates: Array = field(repr=False)
    risks: Array = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The choice and the curve, for JSON."""
        return dict(vars(self))

    def tables(self) -> list[Table]:
        shown = np.linspace(0, len(self.candidates) - 1, _ROWS_SHOWN).round().astype(int)
        rows = [(f"{self.candidates[row]:.4g}", f"{self.risks[row]:.4g}") for row in shown]
        note = (
            f"The safest is x = {self.x:.4g}, where the mean χ² misses N = {self.ndf} by "
            f"{self.risk:.2f} on average; sqrt(2N) is {math.sqrt(2 * self.ndf):.2f}."
        )
        return [Table("Risk of each assumption", ("assumed x", "|mean χ² - N|"), rows, [note])]


def safest_correlation(
    family: Family,
    bounds: tuple[float, float],
    *,
    prior: Callable[[float], float] | None = None,
    support: tuple[float, float] | None = None,
    steps: int = 200,
) -> SafestCorrelation:
    """Minimise ∫ |‖A⁺(x) A(t)‖²_F − N| P(t) dt over the assumed x.

    Parameters
    ----------
    family
        For a number x, the square-root matrix A(x), a `Covariance` or a `JointCovariance`.
    bounds
        The range of x to choose from.
    prior
        The density P of the true value t, in any normalisation. Uniform by default.
    support
        The range of t; by default `bounds`.
    steps
        The cells of the midpoint rule in t, and of the grid in x whose best point is refined.
    """
    from scipy.optimize import minimize_scalar

    if not isinstance(steps, Integral) or steps < _ROWS_SHOWN - 1:
        raise InputError(f"steps must be a whole number from {_ROWS_SHOWN - 1} up, not {steps}.")
    candidates = _grid(bounds, steps, "The bounds")
    edges = candidates if support is None else _grid(support, steps, "The support")
    truths = (edges[:-1] + edges[1:]) / 2
    weights = _weights(prior, truths)
    first = _member(family, truths[0])
    size = len(first)
    require_memory(2 * steps * size**2, f"A family of {steps} covariances", "Use fewer steps.")
    true_matrices = np.array([aligned(_member(family, t), first).ravel() for t in truths])

    def risk(x: float) -> float:
        assumed = first.with_matrix(aligned(_member(family, x), first))
        try:
            whitening = assumed.whiten(np.eye(size))
        except InputError:
            return math.inf
        return float(weights @ np.abs(true_matrices @ (whitening.T @ whitening).ravel() - size))

    risks = np.array([risk(x) for x in candidates])
    best = int(risks.argmin())
    if math.isinf(risks[best]):
        raise InputError(
            "No covariance of the family has an inverse. Include the uncorrelated errors in it."
        )
    near = slice(max(best - 1, 0), best + 2)
    low, high = candidates[near][np.isfinite(risks[near])][[0, -1]]
    options = {"xatol": 1e-6 * (candidates[1] - candidates[0])}
    refined = minimize_scalar(risk, bounds=(low, high), method="bounded", options=options)
    least, x = min((risks[best], candidates[best]), (refined.fun, refined.x))
    return SafestCorrelation(float(x), float(least), size, read_only(candidates), read_only(risks))


def _grid(ends: tuple[float, float], steps: int, what: str) -> Array:
    checked = numbers(ends, what)
    if checked.shape != (2,) or checked[0] >= checked[1]:
        raise InputError(f"{what} must be a lower and a higher number, not {ends}.")
    return np.linspace(checked[0], checked[1], steps + 1)


def _weights(prior: Callable[[float], float] | None, truths: Array) -> Array:
    """The prior probability of each cell."""
    if prior is not None and not callable(prior):
        raise InputError("The prior is a function that gives a density. Give a range as support.")
    density = numbers([prior(t) if prior else 1.0 for t in truths], "The prior's densities")
    if density.shape != truths.shape or density.min() < 0:
        raise InputError("The prior must give one density for each x, and none may be negative.")
    if density.sum() <= 5 * density.max():
        raise InputError(
            "The prior is zero almost everywhere on the grid. Set support to the range in which "
            "it lies, or raise steps."
        )
    return density / density.sum()


def _member(family: Family, x: float) -> Covariance:
    with naming(f"The family at x = {x:g}"):
        member = family(float(x))
        if isinstance(member, Subject):
            return covariance_of(member)
        root = checked_root(member)
        is_square = root.shape[0] == root.shape[1]
        if is_square and np.triu(root, 1).any() and np.allclose(root, root.T, rtol=1e-5, atol=0):
            raise InputError(
                "A symmetric array could be a covariance or its square root. Return "
                "Covariance(array) or Covariance.from_root(array) to say which."
            )
        return Covariance.from_root(root)
