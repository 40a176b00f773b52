"""A matrix that came without central values: good for stability, useless as a measurement."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from numpy.typing import ArrayLike

from profilecov.display import Table
from profilecov.errors import InputError
from profilecov.gaussian.covariance import Covariance


class BareMatrix(Covariance):
    """What `load` gives for a matrix alone.

    It can be checked for stability, regularised and saved. Whatever needs central values, such
    as a χ² or a constraint, is an error that says what to supply.
    """

    _title, _lacks, _options = "Covariance matrix", "central values", "`values`"

    def _refuse(self) -> NoReturn:
        raise InputError(
            f"This {self._title.lower()} came without {self._lacks}. "
            f"Give {self._options} when loading it."
        )

    def like(self, derived: Covariance) -> "BareMatrix":
        """A matrix derived from this one, marked as lacking the same things."""
        return type(self)(
            derived.matrix, None, derived.names, regularization=derived.regularization
        )

    def _at_zero(self) -> Covariance:
        return Covariance._computed(*self.__getstate__())

    @property
    def unregularized(self) -> "BareMatrix":
        return self.like(self._at_zero().unregularized)

    @property
    def values(self) -> NoReturn:
        """Unknown."""
        self._refuse()

    def chi2(self, prediction: ArrayLike | Mapping[str, float]) -> NoReturn:
        """Refused, as there are no central values."""
        self._refuse()

    def propagate(self, transform: Any, names: Iterable[str] | None = None) -> "BareMatrix":
        """J C Jᵀ for a matrix J. A function would need the central values."""
        if callable(transform) or isinstance(self, BareCorrelation):
            self._refuse()
        return self.like(self._at_zero().propagate(transform, names))

    def select(self, names: str | Iterable[str]) -> "BareMatrix":
        return self.like(self._at_zero().select(names))

    def rename(self, mapping: Mapping[str, str]) -> "BareMatrix":
        return self.like(self._at_zero().rename(mapping))

    def regularize(self, *args: Any, **kwargs: Any) -> "BareMatrix":
        return self.like(self._at_zero().regularize(*args, **kwargs))

    def __repr__(self) -> str:
        return f"<{self._title} of {len(self)} quantities, without {self._lacks}>"

    def tables(self) -> list[Table]:
        note = f"It has {len(self)} rows, and no {self._lacks}."
        return [Table(self._title, notes=[note]), *super().tables()[1:]]


class BareCorrelation(BareMatrix):
    """A `BareMatrix` whose errors are unknown too."""

    _title, _lacks = "Correlation matrix", "central values or errors"
    _options = "`values` and `errors`"


def central_values(covariance: Covariance) -> list[float] | None:
    """The values to write to a file, if there are any."""
    return None if isinstance(covariance, BareMatrix) else covariance.values.tolist()


def title(covariance: Covariance) -> str:
    """What to call the matrix in a file, so that it is read back as the same kind."""
    return (BareCorrelation if isinstance(covariance, BareCorrelation) else BareMatrix)._title
