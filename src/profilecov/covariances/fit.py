"""The record of a fit: where it ended, and what it did not treat as an ordinary parameter."""

from dataclasses import dataclass
from typing import Any

from profilecov.arrays import Array
from profilecov.display import Table
from profilecov.errors import listing
from profilecov.files import Finite
from profilecov.names import positions
from profilecov.results import Result


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """A minimum of the likelihood. `fit["mu"]` is one value.

    Attributes
    ----------
    twice_nll
        −2 ln L at the minimum, constants included.
    names, values
        Every parameter of the model, fixed ones too, in the model's order.
    at_bound
        Parameters that ended on one of their bounds, which can be infinite.
    held
        Those of them that press against it, and so are in no covariance.
    fixed
        Parameters that the model fixes.
    unused
        Free parameters that nothing depends on. They are in no covariance.
    zero_yields
        Bins whose expected yield is pressed against zero.
    hessian
        "analytic" or "numeric".
    hessian_error
        For a numeric Hessian, the estimated relative error of the variances.
    asimov
        Whether it is a fit to Asimov data.
    """

    twice_nll: Finite
    names: tuple[str, ...]
    values: Array
    at_bound: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    zero_yields: tuple[str, ...] = ()
    hessian: str = "analytic"
    hessian_error: Finite = 0.0
    asimov: bool = False

    def __getitem__(self, name: str) -> float:
        return float(self.values[positions([name], self.names, "the fit")[0]])

    def __repr__(self) -> str:
        return f"<Fit of {len(self.names)} parameters, -2 ln L = {self.twice_nll:.6f}>"

    def to_rows(self) -> list[tuple[str, Any]]:
        """A heading, and each parameter with its value."""
        return [("name", "value"), *zip(self.names, self.values.tolist(), strict=True)]

    def notes(self) -> list[str]:
        """A sentence on the minimum, and one for each kind of special parameter."""
        accuracy = f" (good to {self.hessian_error:.0e})" if self.hessian == "numeric" else ""
        special = {
            "On a bound": [name for name in self.at_bound if name not in self.held],
            "Held at a bound and left out": self.held,
            "Fixed and left out": self.fixed,
            "Left out, as nothing depends on them": self.unused,
            "Expected yield pressed against zero": self.zero_yields,
        }
        return [
            f"-2 ln L = {self.twice_nll:.4f} at the minimum; {self.hessian} Hessian{accuracy}.",
            *(f"{kind}: {listing(names)}." for kind, names in special.items() if names),
        ]

    def tables(self) -> list[Table]:
        rows = [(name, f"{value:.6g}") for name, value in zip(self.names, self.values, strict=True)]
        return [Table("Best fit", ("name", "value"), rows, self.notes())]
