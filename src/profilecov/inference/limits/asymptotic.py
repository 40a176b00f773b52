"""CLs and its roots from the asymptotic formulas, with as few fits as possible."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.optimize import brentq

from profilecov.errors import FitError, naming
from profilecov.gaussian.arrays import Array
from profilecov.inference.limits import formulas
from profilecov.inference.limits.rise import Node, Rise
from profilecov.inference.limits.signal import SignalFits

# A root is accepted this near to a fit, relatively. Its error is about the square of that.
_NEAR = 1e-3
_MOST_ROUNDS = 50
_MOST_GROWTH = 30.0
_SWEEP_POINTS = 24
_DIP_ROUNDS = 4
# In units of μ's error. What is not excluded by there never is.
_FARTHEST = 1e9


class Asymptotics:
    """The test statistic on the observed data and on the background's Asimov data."""

    def __init__(self, fits: SignalFits) -> None:
        self._fits, self._tilde = fits, fits.test_stat == "qtilde"
        (self.background,), (nll,) = fits.hypotheses(0.0)
        fits.require_possible(0.0, nll)
        self._asimov_data, nll = fits.model.asimov(self.background)
        self._asimov_origin = Node(0.0, nll, 0.0, self.background)
        self._sigma = fits.rough_error()
        self._nodes: tuple[dict[float, Node], dict[float, Node]] = ({}, {})
        self._interpolate()

    def _interpolate(self) -> None:
        best, index = self._fits.best, self._fits.index
        origin = Node(self._fits.best_fit, best.nll, float(best.gradient[index]), best.x)
        self._observed = Rise(origin, self._sigma, self._nodes[0])
        self._asimov = Rise(self._asimov_origin, self._sigma, self._nodes[1])

    def _fit(
        self, observed: Iterable[float], asimov: Iterable[float], *, rough: bool = False
    ) -> None:
        """Add fits at these μ, on the observed and the Asimov data, in one call of the engine."""
        rises = self._observed, self._asimov
        wanted = [
            [value for value in dict.fromkeys(values) if rise.distance(value)]
            for rise, values in zip(rises, (observed, asimov), strict=True)
        ]
        if not (rows := [(kind, value) for kind in (0, 1) for value in wanted[kind]]):
            return
        starts = np.array([rises[kind].start(value) for kind, value in rows])
        found = self._fits.at(wanted[0], self._asimov_data, wanted[1], starts, rough=rough)
        slopes = found.gradient[:, self._fits.index].tolist()
        for (kind, value), *fit in zip(rows, found.nll.tolist(), slopes, found.x, strict=True):
            if not math.isnan(fit[0]):
                self._nodes[kind][value] = Node(value, *fit)
        self._interpolate()

    def statistics(self, values: Sequence[float]) -> list[tuple[float, float]]:
        """q on the observed and on the Asimov data, fitted at each of these μ."""
        for _ in range(2):  # If a fit moves μ̂ down, further values lie beyond it.
            self._fit(values, values)
        return [(self._observed(value), self._asimov(value)) for value in values]

    def cls(self, values: Sequence[float]) -> tuple[Array, Array]:
        """The observed CLs at each of these μ, and a row of the five expected."""
        pairs = self.statistics(values)
        observed = np.exp([formulas.log_cls(*pair, self._tilde) for pair in pairs])
        return observed, np.array([formulas.expected_cls(asimov) for _, asimov in pairs])

    def limits(self, level: float, also: Sequence[float] = ()) -> list[float]:
        """The observed limit, then the five expected. The values `also` are fitted on the way."""
        observed, *expected = self._roots(level)
        # Rough fits around the Gaussian's roots show where to fit in earnest.
        spread = np.geomspace(0.9 * expected[0], 1.4 * expected[-1], 5).tolist()
        beyond = observed - (best_fit := max(self._fits.best_fit, 0.0))
        around = [best_fit + 0.9 * beyond, best_fit + 1.4 * beyond]
        self._fit(around, spread + around * (observed > spread[-1]), rough=True)
        roots = self._roots(level)
        # They give the next starts, but may be local minima, and so are then forgotten.
        self._nodes = ({}, {})
        finite = [root for root in roots if root < math.inf]
        self._fit([*finite[: roots[0] < math.inf], *also], [*finite, *also])
        if finite and not self._fits.model.is_plain:
            self._sweep(finite)
        for _ in range(_MOST_ROUNDS):
            roots = self._roots(level)
            observed_open = self._unsettled(self._observed, roots[:1])
            asimov_open = self._unsettled(self._asimov, roots)
            if not observed_open and not asimov_open:
                return roots
            self._fit(observed_open, asimov_open)
        open_root = (observed_open + asimov_open)[0]
        with naming(self._fits.likelihood.label):
            raise FitError(
                f"The search for the limit does not settle near {open_root:.4g}, where the "
                "likelihood is not smooth. Scan the values there with hypotest."
            )

    def _sweep(self, roots: Sequence[float]) -> None:
        """A formula that turns can allow values again beyond the roots. Fit where it may do so."""
        bound = self._fits.likelihood.settings.upper[self._fits.index]
        end = bound if bound < math.inf else 10 * max(roots)
        if end <= min(roots):
            return
        values = np.geomspace(min(roots), end, _SWEEP_POINTS + 1)[1:].tolist()
        for _ in range(_DIP_ROUNDS):
            self._fit(values, values, rough=True)
            values = self._observed.dips() + self._asimov.dips()

    @staticmethod
    def _unsettled(rise: Rise, roots: Sequence[float]) -> list[float]:
        return [root for root in roots if root < math.inf and rise.distance(root) > _NEAR * root]

    def _roots(self, level: float) -> list[float]:
        """The six limits, as far as the interpolation knows them."""
        observed, asimov, tilde, log_level = (
            self._observed,
            self._asimov,
            self._tilde,
            math.log(level),
        )

        def allowed(value: float) -> float:
            return formulas.log_cls(observed(value), asimov(value), tilde) - log_level

        def below(target: float) -> Callable[[float], float]:
            return lambda value: target - math.sqrt(asimov(value))

        fitted = sorted({0.0, *(value for value in observed.values if value > 0)})
        return [
            self._last_crossing(allowed, fitted),
            *(self._last_crossing(below(t), asimov.values) for t in formulas.expected_roots(level)),
        ]

    def _last_crossing(self, margin: Callable[[float], float], fitted: Sequence[float]) -> float:
        """Where `margin`, positive at zero, turns negative beyond the last fit that it allows."""
        low, high = 0.0, math.inf
        for value in fitted[:0:-1]:
            if margin(value) > 0:
                low = value
                break
            high = value
        if math.isinf(high):
            if low > _FARTHEST * self._sigma:
                return math.inf
            high = _MOST_GROWTH * max(low, self._sigma)
            if margin(high) > 0:
                return high
        return brentq(lambda value: max(margin(value), -1e3), low, high, xtol=1e-300, rtol=1e-10)
