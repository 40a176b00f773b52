"""What χ² does when its covariance C̄ is not the true C, and the assumption that risks least.

Its mean is then tr(C̄⁻¹C) in place of N. See Kassabov, Nocera and Wilson, arXiv:2207.00690.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from profilecov.arrays import ASYMMETRY, Array, numbers, read_only
from profilecov.covariances.comparison import Comparison
from profilecov.covariances.covariance import Covariance
from profilecov.covariances.regularization import checked_root
from profilecov.covariances.spectrum import square_root
from profilecov.display import Table
from profilecov.errors import InputError, checking_options, listing, naming, require_memory
from profilecov.results import Result
from profilecov.stability.arguments import Subject, covariance_of

Family: TypeAlias = Callable[[float], Subject | ArrayLike]

# The range in tenths.
_ROWS_SHOWN = 11
# The share of a grid cell to which the best point is refined, beyond its printed digits.
_REFINED = 1e-6


@dataclass(frozen=True)
class MeanChi2(Result):
    """The mean χ² of `ndf` points, computed with one covariance while they follow another.

    Attributes
    ----------
    mean
        ‖Ā⁺A‖²_F, for square roots Ā of the assumed covariance and A of the true one.
    distance
        ε: the least ‖D⁻¹(A − Ā)‖_F over all such roots, with D the assumed errors.
    bound
        2√N·ε·Z, which limits |mean − N| to first order. It holds only while ε·Z is small.
    """

    mean: float
    ndf: int
    distance: float
    bound: float

    @property
    def n_sigma(self) -> float:
        """(mean − N)/√(2N)."""
        return Comparison(self.mean, self.ndf).n_sigma

    @property
    def harmless(self) -> bool:
        """Whether the mean is within √(2N) of N, the spread that χ² has anyway."""
        return abs(self.n_sigma) < 1

    def _figures(self) -> dict[str, Any]:
        return super()._figures() | self._attributes("n_sigma", "harmless")

    def tables(self) -> list[Table]:
        rows = [
            ("mean χ²", f"{self.mean:.4g}"),
            ("N", str(self.ndf)),
            ("(mean - N)/sqrt(2N)", f"{self.n_sigma:+.2f}"),
            ("distance between the roots", f"{self.distance:.3g}"),
            ("first-order bound on |mean - N|", f"{self.bound:.3g}"),
        ]
        verdict = "harmless: less" if self.harmless else "not harmless: more"
        note = f"The mistake is {verdict} than one standard deviation of χ²."
        return [Table("Mean χ² under a wrong covariance", ("figure", "value"), rows, [note])]


def aligned(covariance: Covariance, reference: Covariance) -> Array:
    """The matrix of `covariance` in the order of `reference`, which must have the same names."""
    if unshared := set(covariance.names).symmetric_difference(reference.names):
        raise InputError(
            f"The covariances must be of the same quantities, but only one has "
            f"{listing(sorted(unshared))}. Use select() or rename()."
        )
    return covariance.select(reference.names).matrix


def mean_chi2(*, assumed: Subject, true: Subject) -> MeanChi2:
    """The mean of χ², tr(C̄⁻¹C), when it is computed with C̄ and the residuals follow C."""
    used = covariance_of(assumed)
    root = square_root(aligned(covariance_of(true), used), used.names)
    mean = float(np.square(used.whiten(root)).sum())
    scaled, target = root / used.errors[:, None], used.cholesky() / used.errors[:, None]
    rotation, _ = linalg.orthogonal_procrustes(scaled, target)
    distance = float(np.linalg.norm(scaled @ rotation - target))
    return MeanChi2(mean, len(used), distance, first_order_bound(used, distance))


def first_order_bound(covariance: Subject, distance: float) -> float:
    """2√N·ε·Z: how far an error of Frobenius norm ε in D⁻¹A moves the mean χ², to first order."""
    if not isinstance(distance, Real) or not 0 <= float(distance) < math.inf:
        raise InputError(f"The distance is a norm: finite and not negative, unlike {distance}.")
    used = covariance_of(covariance)
    return 2 * math.sqrt(len(used)) * distance * used.stability if distance else 0.0


def sample_residuals(covariance: Subject, size: int, *, rng: np.random.Generator) -> Array:
    """Draw `size` rows A·n, with A Aᵀ the covariance and n standard normal.

    They are centred on zero. Those of a singular covariance obey its sum rule.
    """
    if not isinstance(rng, np.random.Generator):
        raise InputError(f"rng must be a generator, as from numpy.random.default_rng(), not {rng}.")
    if not isinstance(size, Integral) or size < 0:
        raise InputError(f"The number of samples must be a whole number from 0 up, not {size}.")
    used = covariance_of(covariance)
    return rng.standard_normal((size, len(used))) @ square_root(used.matrix, used.names).T


@dataclass(frozen=True, eq=False)
class SafestCorrelation(Result):
    """The x of least risk, and the `risks` over a grid of `candidates`.

    The risk of assuming x is |mean χ² − N|, averaged over the prior on the true x. It is
    infinite where the assumed covariance has no inverse.
    """

    x: float
    risk: float
    ndf: int
    candidates: Array = field(repr=False)
    risks: Array = field(repr=False)

    def tables(self) -> list[Table]:
        shown = np.linspace(0, len(self.candidates) - 1, _ROWS_SHOWN).round().astype(int)
        rows = [(f"{self.candidates[row]:.4g}", f"{self.risks[row]:.4g}") for row in shown]
        note = (
            f"The safest is x = {self.x:.4g}, where the mean χ² misses N = {self.ndf} by "
            f"{self.risk:.2f} on average; sqrt(2N) is {math.sqrt(2 * self.ndf):.2f}."
        )
        return [Table("Risk of each assumption", ("assumed x", "|mean χ² - N|"), rows, [note])]


@checking_options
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
        assumed = first._with_matrix(aligned(_member(family, x), first))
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
    options = {"xatol": _REFINED * (candidates[1] - candidates[0])}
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
        if (
            is_square
            and np.triu(root, 1).any()
            and np.allclose(root, root.T, rtol=ASYMMETRY, atol=0)
        ):
            raise InputError(
                "A symmetric array could be a covariance or its square root. Return "
                "Covariance(array) or Covariance.from_root(array) to say which."
            )
        return Covariance.from_root(root)
