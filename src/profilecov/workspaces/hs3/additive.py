"""ROOT's normsys codes 0 and 2, which add where the others multiply, as a formula."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from profilecov.histfactory.formulas.parser import Formula, parse
from profilecov.histfactory.interpolation import code4_coefficients

ADDITIVE_CODES = (0, 2)

_EXPONENTIAL = "x > 0 ? hi^x : lo^-x"
_POLYNOMIAL = " + ".join(f"c{power}*x^{power}" for power in range(7))
_TERMS = {
    0: "x < 0 ? x*(1 - lo) : x*(hi - 1)",
    1: _EXPONENTIAL,
    2: "x > 1 ? hi - 1 + (x - 1)*(b + 2*a) : x < -1 ? lo - 1 + (x + 1)*(b - 2*a) : a*x^2 + b*x",
    4: f"abs(x) < 1 ? {_POLYNOMIAL} : {_EXPONENTIAL}",
}


@cache
def _template(text: str) -> Formula:
    return parse(text, cpp=True)


def running_factor(modifiers: Iterable[tuple[str, float, float, int]]) -> Formula:
    """The factor of modifiers (quantity, hi, lo, code), which act in turn on a total from 1.

    The total cannot fall below zero.
    """
    total = Formula.of(1.0)
    for quantity, hi, lo, code in modifiers:
        operands = {"x": quantity, "hi": hi, "lo": lo, "a": (hi + lo) / 2 - 1, "b": (hi - lo) / 2}
        if code == 4:
            coefficients = code4_coefficients(np.array([hi], float), np.array([lo], float))
            operands |= {f"c{power}": c for power, c in enumerate(coefficients[0])}
        term = _template(_TERMS[code]).substituted(
            {name: Formula.of(operand) for name, operand in operands.items()}  # type: ignore[arg-type]
        )
        total = Formula.applying("sum" if code in ADDITIVE_CODES else "product", total, term)
    return _template("total > 0 ? total : 0").substituted({"total": total})
