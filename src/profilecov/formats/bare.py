"""A matrix that came without central values: good for stability, useless as a measurement."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from numpy.typing import ArrayLike

from profilecov.display import Table, rounded
from profilecov.errors import InputError
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.regularization import Regularization


class BareMatrix(Covariance):
    """What `load` gives for a matrix alone.

    It can be checked for stability, regularised and saved. Whatever needs central values, such
    as a χ² or a constraint, is an error that says what to supply.

    Attributes
    ----------
    is_correlation
        Whether the errors are unknown too.
    """

    def __init__(
        self,
        matrix: ArrayLike,
        names: Iterable[str] | None = None,
        *,
        is_correlation: bool = False,
        regularization: Regularization | None = None,
    ) -> None:
        super().__init__(matrix, None, names, regularization=regularization)
        self.is_correlation = is_correlation

    def _refuse(self) -> NoReturn:
        if self.is_correlation:
            raise InputError(
                "This is a correlation matrix alone, with no central values or errors. "
                "Give `values` and `errors` when loading it."
            )
        raise InputError("This matrix has no central values. Give `values` when loading it.")

    def like(self, derived: Covariance) -> "BareMatrix":
        """A matrix derived from this one, marked as lacking the same things."""
        return BareMatrix(
            derived.matrix,
            derived.names,
            is_correlation=self.is_correlation,
            regularization=derived.regularization,
        )

    def _at_zero(self) -> Covariance:
        return Covariance(self.matrix, None, self.names, regularization=self.regularization)

    @property
    def values(self) -> NoReturn:
        """Unknown."""
        self._refuse()

    def chi2(self, prediction: ArrayLike | Mapping[str, float]) -> NoReturn:
        """Refused, as there are no central values."""
        self._refuse()

    def propagate(self, transform: Any, names: Iterable[str] | None = None) -> "BareMatrix":
        """J C Jᵀ for a matrix J. A function would need the central values."""
        if callable(transform) or self.is_correlation:
            self._refuse()
        return self.like(self._at_zero().propagate(transform, names))

    def select(self, names: str | Iterable[str]) -> "BareMatrix":
        return self.like(self._at_zero().select(names))

    def rename(self, mapping: Mapping[str, str]) -> "BareMatrix":
        return self.like(self._at_zero().rename(mapping))

    def regularize(self, *args: Any, **kwargs: Any) -> "BareMatrix":
        return self.like(self._at_zero().regularize(*args, **kwargs))

    def _kind(self) -> str:
        return "Correlation" if self.is_correlation else "Covariance"

    def __repr__(self) -> str:
        return f"<{self._kind()} matrix of {len(self)} quantities, without central values>"

    def tables(self) -> list[Table]:
        errors = zip(self.names, self.errors, strict=True)
        rows = [] if self.is_correlation else [(name, rounded(size, size)) for name, size in errors]
        note = f"It has {len(self)} rows, and no central values."
        report = self.regularization.tables() if self.regularization else []
        return [Table(f"{self._kind()} matrix", ("name", "error"), rows, [note]), *report]


def central_values(covariance: Covariance) -> list[float] | None:
    """The values to write to a file, if there are any."""
    return None if isinstance(covariance, BareMatrix) else covariance.values.tolist()


def is_correlation(covariance: Covariance) -> bool:
    """Whether a matrix is in units of errors that nobody gave."""
    return isinstance(covariance, BareMatrix) and covariance.is_correlation
