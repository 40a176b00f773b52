"""What χ² does when the covariance in it is not the one that the data follow."""

import math
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import linalg

from profilecov.arrays import Array
from profilecov.display import Table, Tabular
from profilecov.errors import InputError, listing
from profilecov.gaussian.algebra.spectrum import square_root
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.summaries.comparison import Comparison
from profilecov.stability.arguments import Subject, covariance_of


@dataclass(frozen=True)
class MeanChi2(Tabular):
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

    def to_dict(self) -> dict[str, Any]:
        """The figures, for JSON."""
        return {**asdict(self), "n_sigma": self.n_sigma, "harmless": self.harmless}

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
