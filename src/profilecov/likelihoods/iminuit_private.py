"""All that we use of iminuit beyond its public interface, and the only place that does.

iminuit has no public way to write a cost that can be added, to see the cost inside a `Minuit`, or
for a term to learn which sum or fit it is part of. tests/likelihoods/test_iminuit_private.py pins
each assumption made here.

This is also the one file that inspects the call stack. It does so for two promises of the manual:

- A sum that would count something twice is refused however it is written. With one of iminuit's
  costs on the left, `+` calls none of our methods, and never shows a term the sum.
- `migrad` repeats a fit with multiplicative errors by itself, with all the terms and settings of
  its `Minuit`. A cost is given only numbers, and so does not know which `Minuit` that is.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from itertools import islice
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from iminuit import Minuit
from iminuit.cost import Cost, CostSum
from iminuit.util import describe

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance
from profilecov.errors import InputError
from profilecov.names import positions

Limits: TypeAlias = Mapping[str, tuple[float, float] | None]


class InnerMinuit(Minuit):
    """A `Minuit` that we run for our own ends. To a cost it is not the user's fit."""

    def _make_covariance(self) -> None:
        """Skip copying a covariance that is not read: with many parameters, it is half the time."""


def terms_of(minuit: Minuit) -> list[Any]:
    """The terms of the sum that a `Minuit` minimises, or else its one function."""
    cost = minuit.fcn._fcn
    return list(cost) if isinstance(cost, CostSum) else [cost]


def in_order(given: Any, names: Iterable[str]) -> Array:
    """Numbers as one vector. Labelled ones, such as a pandas Series, are matched by name."""
    if hasattr(given, "keys"):
        keys = list(given.keys())
        given = [given[keys[row]] for row in positions(names, keys, "the labels")]
    return np.array(given, float).ravel()


class _Adding(Cost):
    """Adds to costs and to plain functions, and takes numbers, one array, or values by name."""

    __slots__ = ()

    def __add__(self, other: Any) -> "Sum":
        return Sum(self, _as_cost(other))

    def __radd__(self, other: Any) -> "Sum":
        return Sum(_as_cost(other), self)

    def _vector(self, args: Sequence[Any]) -> Array:
        single = len(args) == 1
        x = in_order(args[0], self._parameters) if single else np.fromiter(args, float, len(args))
        if len(x) != self.npar:
            raise InputError(f"This cost takes {self.npar} values, but got {len(x)}.")
        return x


class Summand(_Adding):
    """A cost on the −2 ln L scale. Subclasses give `_chi2` and `_gradient` of one vector."""

    # The Gaussian that this term puts on its own parameters, if it is one.
    prior: Covariance | None = None

    def __init__(self, limits: Limits, *, ndata: int | None = None, has_grad: bool = True) -> None:
        self._points, self._differentiable = len(limits) if ndata is None else ndata, has_grad
        super().__init__(dict(limits), 0)

    def _chi2(self, x: Array) -> float:
        raise NotImplementedError

    def _gradient(self, x: Array) -> Array:
        raise NotImplementedError

    @staticmethod
    def _check_sum(terms: Sequence[Any]) -> None:
        """Raise if these terms must not be added."""

    def _value(self, args: Sequence[Any]) -> float:
        return self._chi2(self._vector(args))

    def _grad(self, args: Sequence[Any]) -> Array:
        return self._gradient(self._vector(args))

    def _has_grad(self) -> bool:
        return self._differentiable

    def _ndata(self) -> int:
        return self._points

    @property
    def verbose(self) -> int:
        """Set this to 1 to print every call."""
        # With one of iminuit's costs on the left, `+` never reaches our methods. But every new
        # CostSum asks its terms for this, which is our one chance to make it a `Sum`.
        for frame in islice(_callers(), 3):
            if frame.f_code is _SUMMING and type(total := frame.f_locals["self"]) is CostSum:
                total.__class__ = Sum
        return self._verbose

    @verbose.setter
    def verbose(self, value: int) -> None:
        self._verbose = value

    def __call__(self, *args: Any) -> float:
        """The cost, for numbers, one array, or values by name."""
        return super().__call__(*args) if self._verbose else self._value(args)


class Sum(_Adding, CostSum):
    """A `CostSum` whose terms may refuse each other, and which keeps the limits of them all."""

    __slots__ = ()

    def __setattr__(self, name: str, value: Any) -> None:
        # Setting the parameters is the last step that `CostSum.__init__` takes with the terms.
        if name == "_parameters":
            for check in {term._check_sum for term in self if isinstance(term, Summand)}:
                check(self)
            value = _common_limits(self)
        super().__setattr__(name, value)

    def _split(self, args: Sequence[Any]) -> Any:
        return super()._split(self._vector(args))

    def _grad(self, args: Sequence[Any]) -> Array:
        return super()._grad(self._vector(args))


def _common_limits(terms: Sequence[Any]) -> Limits:
    """Where every term allows each parameter. iminuit would keep only the first term's limits."""
    common: dict[str, tuple[float, float] | None] = {}
    for term in terms:
        for name, own in describe(term, annotations=True).items():
            if own is not None and (other := common.get(name)) is not None:
                if max(own[0], other[0]) > min(own[1], other[1]):
                    raise InputError(
                        f"One term limits '{name}' to {other} and another to {own}, which leaves "
                        "it no value. If they are different things, rename one."
                    )
                own = max(own[0], other[0]), min(own[1], other[1])
            common[name] = own or common.get(name)
    return common


class _Function(Cost):
    """A plain function as a term of a sum. Its `errordef`, `ndata` and `grad` attributes count."""

    def __init__(self, function: Callable[..., float]) -> None:
        self._function = function
        super().__init__(describe(function, annotations=True), 0)

    def _errordef(self) -> float:
        return getattr(self._function, "errordef", 1.0)

    def _ndata(self) -> float:
        return getattr(self._function, "ndata", np.nan)

    def _value(self, args: Sequence[float]) -> float:
        return self._function(*args)

    def _has_grad(self) -> bool:
        return hasattr(self._function, "grad")

    def _grad(self, args: Sequence[float]) -> Array:
        return np.asarray(self._function.grad(*args))  # type: ignore[attr-defined]


def _as_cost(term: Any) -> Any:
    return _Function(term) if callable(term) and not isinstance(term, Cost) else term


class MinuitCall(NamedTuple):
    """One call of a method of the user's `Minuit`. `identity` tells it from any other call."""

    minuit: Minuit
    identity: object
    minimizes: bool


_declared: ContextVar[MinuitCall | None] = ContextVar("call", default=None)


def evaluate_as_fit(minuit: Minuit) -> float:
    """The cost at a `Minuit`'s values, as one of its own methods would find it."""
    token = _declared.set(MinuitCall(minuit, object(), minimizes=False))
    try:
        return float(minuit.fcn(np.array(minuit.values)))
    finally:
        _declared.reset(token)


def minuit_call() -> MinuitCall | None:
    """The user's call that has led to this evaluation of a cost, if there is one."""
    if (declared := _declared.get()) is not None:
        return declared
    frames = [frame for frame in _callers() if id(frame.f_code) in _MINUIT_METHODS]
    if not frames or isinstance(minuit := frames[-1].f_locals["self"], InnerMinuit):
        return None
    minimizes = frames[-1].f_code.co_name in ("migrad", "simplex", "scipy", "scan")
    return MinuitCall(minuit, frames[-1], minimizes)


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None and (frame := frame.f_back) is not None:
        yield frame


_SUMMING = CostSum.__init__.__code__
_MINUIT_METHODS = {
    id(method.__code__)
    for name, method in vars(Minuit).items()
    # An interactive session makes many fits, each of which counts.
    if inspect.isfunction(method) and not name.startswith(("_", "interactive"))
}
