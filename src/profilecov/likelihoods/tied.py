"""A likelihood in which defined quantities can be held, on whichever solution of their formulas.

Each quantity y = F(c) gets a parameter t, and a stiff term ties the two together. The search for
other minima then finds every solution of F(c) = t. The augmented Lagrangian method (Nocedal and
Wright, Numerical Optimization, section 17.3) closes the gap y − t that a finite stiffness leaves.
"""

from dataclasses import dataclass, replace

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, listing, naming
from profilecov.fitting import search as searching
from profilecov.fitting.nearest import as_if_minimum
from profilecov.fitting.objective import LOWER, NO_MINIMA, Minima, Minimum
from profilecov.fitting.settings import Settings
from profilecov.fitting.threads import numerics
from profilecov.histfactory.derived import Ties
from profilecov.histfactory.guarded import GuardedNll
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.likelihoods.expansion import Expansion
from profilecov.names import positions

# Where a formula turns, a round gains little, and each then makes the tie this much stiffer.
_STIFFER, _MOST_ROUNDS = 100.0, 8
# In errors of the quantity: a gap that counts as none, and how near a bound counts as on it.
_CLOSED, _ON_BOUND = 1e-4, 1e-7
# In −2 ln L. If a gap costs this much and the search still keeps it, no solution is of interest.
_OUT_OF_REACH = 1e4
# The shares of its gap that a round leaves where it gains nothing, and where the formula turns. A
# regular round leaves 4e-4.
_STALLED, _SLOW = 0.9, 0.05
# A gap that costs this little in −2 ln L could not change which minimum is the lowest.
_NO_COST = LOWER / 100


@dataclass(frozen=True, eq=False, kw_only=True)
class TiedLikelihood(CompiledLikelihood):
    """The parameters of `plain`, followed by those of the defined quantities.

    Attributes
    ----------
    chart, places
        The likelihood in which each quantity has taken the place of a parameter, and those places.
        It holds one solution of the formulas, which is all that a covariance describes.
    """

    plain: CompiledLikelihood
    ties: Ties
    chart: CompiledLikelihood | None = None
    places: Array | None = None

    @property
    def untied(self) -> CompiledLikelihood:
        return self.plain

    def confined(self, settings: Settings, index: int) -> Settings:
        lower, upper = settings.lower.copy(), settings.upper.copy()
        for bounds in (lower, upper) if index >= len(self.plain.names) else ():
            bounds[index] = bounds[index].clip(
                self.settings.lower[index], self.settings.upper[index]
            )
        return super().confined(replace(settings, lower=lower, upper=upper), index)

    def objective_on(self, data: Array) -> GuardedNll:
        return replace(super().objective_on(data), ties=self.ties)

    def detached(self) -> CompiledLikelihood:
        return replace(super().detached(), plain=self.plain.detached())  # type: ignore[call-arg]

    def minimize(self, settings: Settings | None = None, *, search: bool = True) -> Minimum:
        settings = settings or self.settings
        best = super().minimize(settings, search=search)
        # A quantity that is held, or that a bound stops, leaves a gap.
        x, nothing = np.vstack([best.x, *best.rivals.x]), np.zeros((1 + len(best.rivals), 0))
        found = self.refit(best, nothing[0], nothing, starts=x, settings=settings, search=False)
        if not np.isfinite(found.nll).any():
            with naming(self.label):
                raise FitError(found.problems[0])
        first = int(np.argmax(found.nll < np.nanmin(found.nll) + LOWER))
        others = np.flatnonzero(np.isfinite(found.nll) & (np.arange(len(found)) != first))
        figures = {"x": found.x[first], "nll": found.nll[first], "gradient": found.gradient[first]}
        return replace(best, **figures, rivals=found.rows(others) if len(others) else NO_MINIMA)

    def refit(
        self,
        near: Minimum,
        parameters: Array,
        values: Array,
        *,
        starts: Array | None = None,
        settings: Settings | None = None,
        search: bool = True,
        data: Array | None = None,
        rough: bool = False,
    ) -> Minima:
        """As without ties, but never rough: a gap is known only from a fit that has converged."""
        objective = self.objective if data is None else self.objective_on(data)
        settings, parameters, values = (
            settings or self.settings,
            np.asarray(parameters),
            np.asarray(values),
        )
        if starts is not None and search and not parameters.size:
            free = self._without_ties(near, starts, settings, data)
            if free is not None:
                return free
        rows, errors = np.arange(len(values)), self.ties.errors[:, None]
        stiffness = self.ties.stiffness.repeat(len(rows), 1)
        ties = self.ties._replace(stiffness=stiffness, shifts=0 * stiffness)
        x, gradient = np.zeros((2, len(rows), len(self.names)))
        nll, left, problems = np.full(len(rows), np.nan), np.full(len(rows), np.inf), {}
        is_stiffer, is_stalled = np.zeros((2, len(rows)), dtype=bool)
        for number in range(_MOST_ROUNDS):
            own = replace(objective.of_fits(rows), ties=ties.of_fits(rows))
            held = parameters if parameters.ndim == 1 else parameters[rows]
            # Only a stiffer tie can change which solution is the lowest. A fit that has stalled
            # may be where its formula is flat, which no descent leaves.
            anew = (search and (not number or is_stiffer[rows].any())) or is_stalled[rows].any()
            found = searching.refit(
                own, near, held, values[rows], settings, starts=starts, search=bool(anew)
            )
            ended = np.isfinite(found.nll)
            if not number:
                x, nll, problems = found.x.copy(), found.nll.copy(), dict(found.problems)
            rows, found = rows[ended], found.rows(np.flatnonzero(ended))
            with numerics():
                gaps = ties.gaps(self.model.derived.extend(found.x.T))
            stiffness, stretches = ties.stiffness[:, rows], gaps + ties.shifts[:, rows]
            # The Lagrangian, whose error is of second order in the gap.
            nll[rows] = found.nll + (stiffness * stretches * (gaps - stretches / 2)).sum(axis=0)
            x[rows], gradient[rows] = found.x, found.gradient
            before, left[rows] = left[rows], np.abs(gaps / errors).max(axis=0, initial=0)
            costs, is_stalled[rows] = (
                (stiffness * gaps**2).sum(axis=0),
                left[rows] > _STALLED * before,
            )
            is_stuck = is_stiffer[rows] & is_stalled[rows] & (costs > _OUT_OF_REACH)
            is_stiffer[rows] = left[rows] > _SLOW * before
            factors = np.where(is_stiffer[rows], _STIFFER, 1.0)
            ties.stiffness[:, rows], ties.shifts[:, rows] = stiffness * factors, stretches / factors
            rows = rows[(costs > _NO_COST) & ~is_stuck]
            if not len(rows):
                break
            starts = x[rows]
        for row in np.flatnonzero(np.isfinite(nll) & (left > _CLOSED)).tolist():
            names = listing(self.names[index] for index in ties.parameters)
            nll[row], problems[row] = np.inf, f"The formulas cannot give {names} such a value."
        for bound in (settings.lower[ties.parameters], settings.upper[ties.parameters]):
            tied = x[:, ties.parameters]
            x[:, ties.parameters] = np.where(
                np.abs(tied - bound) < _ON_BOUND * errors.T, bound, tied
            )
        return Minima(x, nll, gradient, problems)

    def _without_ties(
        self, near: Minimum, starts: Array, settings: Settings, data: Array | None
    ) -> Minima | None:
        """The free fits without ties, which are far quicker, unless a quantity's bound cuts one."""
        count, nothing = len(self.plain.names), np.zeros((len(starts), 0))
        own = settings.first(count)
        near = as_if_minimum(self.plain.objective, own, near.x[:count])
        found = self.plain.refit(
            near, nothing[0], nothing, starts=starts[:, :count], settings=own, data=data
        )
        x = np.hstack([found.x, starts[:, count:]])
        with numerics():
            x[:, count:] += self.ties.gaps(self.model.derived.extend(x.T)).T
        inside = settings.pinned().clip(x)
        if np.any(np.abs(inside - x)[:, count:] > _CLOSED * self.ties.errors):
            return None
        return replace(found, x=inside, gradient=np.hstack([found.gradient, 0 * x[:, count:]]))

    def clear_of_turns(self, x: Array) -> Array:
        """x or, where a quantity is at the end of its range, the fit one error inside it."""
        tied, settings = self.ties.parameters, self.settings
        lower, upper = settings.lower[tied], settings.upper[tied]
        steps = np.minimum(self.ties.errors, (upper - lower) / 4)
        steps *= 1.0 * (x[tied] <= lower) - (x[tied] >= upper)
        if not (moved := np.flatnonzero(steps)).size:
            return x
        return self.minimize(settings.fixing(tied[moved], (x[tied] + steps)[moved], start=x)).x

    def local(self, x: Array) -> tuple[CompiledLikelihood, Array]:
        assert self.chart is not None
        count, derived = len(self.plain.names), self.chart.model.derived
        inverse, *others = derived.links
        anchor = self.clear_of_turns(x)[self.model.formulas.inputs]  # type: ignore[union-attr]
        inverse = inverse._replace(functions=replace(inverse.functions, anchor=anchor))  # type: ignore[type-var]
        model = replace(self.chart.model, derived=replace(derived, links=(inverse, *others)))
        there = x[:count].copy()
        there[self.places] = x[count:]
        settings = replace(self.chart.settings, inits=self.chart.settings.clip(there))
        settings.inits[settings.fixed] = there[settings.fixed]
        chart = replace(self.chart, data=self.data, asimov=self.asimov, label=self.label)
        return replace(chart, model=model, settings=settings), settings.inits

    def expand(self, pois: list[int], minimum: Minimum | None = None) -> Expansion:
        chart, _ = self.local((minimum or self.minimize()).x)
        wanted = positions([self.names[index] for index in pois], chart.names)
        found = chart.expand(wanted, chart.minimize(search=False))
        # The chart stops just short of the ends of each range, which no result should show.
        x, settings, tied = found.roles.x.copy(), found.settings, self.ties.parameters
        lower, upper = settings.lower.copy(), settings.upper.copy()
        for bounds, ends in (
            (lower, self.settings.lower[tied]),
            (upper, self.settings.upper[tied]),
        ):
            x[self.places] = np.where(x[self.places] == bounds[self.places], ends, x[self.places])
            bounds[self.places] = ends
        minimum = replace(found.minimum, settings=replace(settings, lower=lower, upper=upper))
        roles = replace(found.roles, x=x)
        return replace(found, fit=chart.record(minimum, roles), minimum=minimum, roles=roles)
