"""A compiled model with its data and settings: what every fit of a workspace runs on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array, read_only
from profilecov.covariances.fit import Fit
from profilecov.errors import FitError, InputError, listing, naming
from profilecov.fitting import search as searching
from profilecov.fitting.batch import CONVERGED, ROUGH
from profilecov.fitting.curvature import Roles, invert_at, roles_at
from profilecov.fitting.objective import LOWER, Minima, Minimum
from profilecov.fitting.settings import Settings
from profilecov.fitting.surface import Surface
from profilecov.fitting.threads import numerics
from profilecov.histfactory.coefficients import Coefficients
from profilecov.histfactory.derived import Link
from profilecov.histfactory.description import Asimov, Description
from profilecov.histfactory.guarded import GuardedNll
from profilecov.histfactory.model import Model
from profilecov.histfactory.nll import WALL, Nll
from profilecov.likelihoods.expansion import Expansion, chosen, describe_priors, record_fit
from profilecov.likelihoods.fittable import (
    Agreement,
    Fittable,
    asimov_point,
    choose_pois,
    require_used,
)
from profilecov.names import Patterns
from profilecov.provenance.merging import with_constraints
from profilecov.provenance.priors import Priors
from profilecov.provenance.record import Provenance, channel_id
from profilecov.workspaces.source import Builder, Source

# A coefficient has run away if the likelihood is no worse this many times further out.
_FURTHER = 1e3
# On each side. A reach is some hundred units, so they lie a factor of two or three apart.
_LANDMARKS = 8


@contextmanager
def in_range() -> Iterator[None]:
    """Turn an overflow in reading or compiling a model into an error about the input."""
    try:
        with np.errstate(over="raise", invalid="raise"):
            yield
    except ArithmeticError as error:
        raise InputError(
            "A number is too large or too small to compute with. Correct it."
        ) from error


@dataclass(frozen=True, eq=False)
class CompiledLikelihood(Fittable):
    """A `Fittable` with closed-form derivatives.

    Attributes
    ----------
    data
        The counts, then the auxiliary data.
    pyhf_model
        Builds the `pyhf.Model` that this likelihood reproduces, if there is one.
    constraints_origin
        What its constraints contain.
    description
        What the model was compiled from. The data and the settings may have changed since.
    asimov
        Where the data are expected, if they are Asimov data.
    started
        The parameters whose start a user has set.
    scaled_as
        The scales of the coefficients, if they are those of another likelihood.
    """

    model: Model
    data: Array
    settings: Settings
    pois: tuple[str, ...] = ()
    label: str | None = None
    pyhf_model: Callable[[], Any] | None = None
    constraints_origin: Provenance = field(default_factory=Provenance)
    description: Description | None = None
    asimov: Asimov | None = None
    started: frozenset[str] = frozenset()
    scaled_as: Coefficients | None = None
    engine = "compiled"
    seeks_rivals = True
    is_slow = False

    @classmethod
    def from_description(
        cls,
        description: Description,
        data: ArrayLike | None = None,
        *,
        label: str | None = None,
        pyhf_model: Callable[[], Any] | None = None,
    ) -> "CompiledLikelihood":
        """Compile a description. Its data are those given, or the observed ones."""
        with in_range():
            model = Model.compile(description)
        _, inits, lower, upper, fixed, *_ = zip(*description.parameters, strict=True)
        settings = Settings.checked(model.names, inits, np.array([lower, upper], float).T, fixed)
        asimov = description.asimov if data is None else None
        if data is None:
            for channel in description.channels:
                if channel.observed is None:
                    raise InputError(f"Channel '{channel.name}' has no observation. Give data.")
            data = list(chain.from_iterable(c.observed for c in description.channels))  # type: ignore[misc]
        checked = read_only(model.checked_data(data, model.auxdata))
        return cls(
            model,
            checked,
            settings,
            description.pois,
            label,
            pyhf_model,
            description.origin,
            description.with_own_numbers(),
            asimov,
            description.started,
        )

    @cached_property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.model.names

    @cached_property
    def objective(self) -> GuardedNll:
        """−ln L on the data."""
        return self.objective_on(self.data)

    @property
    def formulas(self) -> Link | None:
        return self.model.formulas

    @property
    def may_turn(self) -> bool:
        return self.objective.has_formula_minima

    @property
    def holds_beyond_bounds(self) -> bool:
        return len(self.model.quantities) == len(self.names)

    def objective_on(self, data: Array) -> GuardedNll:
        """−ln L on other data, or on a row of them for each of many fits."""
        return GuardedNll.on(self.model, data, coefficients=self.coefficients)

    @cached_property
    def coefficients(self) -> Coefficients | None:
        if self.scaled_as or self.model.formulas is None:
            return self.scaled_as
        with numerics():
            return Coefficients.of(
                self.model, self.data[: self.model.bin_count], self.settings.inits
            )

    @cached_property
    def channel_ids(self) -> dict[str, str]:
        """The `channel_id` of each channel."""
        channels = zip(self.model.channels.items(), self.model.nominal_yields, strict=True)
        return {
            name: channel_id(name, self.data[bins.start : bins.stop], nominal)
            for (name, bins), nominal in channels
        }

    @cached_property
    def origin(self) -> Provenance:  # type: ignore[override]
        own = Provenance(frozenset(self.channel_ids.values()), self.asimov is not None)
        if self.constraints_origin == Provenance():
            return own
        free = chosen(self.names, ~self.settings.fixed & ~self.model.per_bin)
        return with_constraints(own, free, self.constraints_origin)

    def with_data(self, data: ArrayLike) -> "CompiledLikelihood":
        checked = self.model.checked_data(data, self.data[self.model.bin_count :])
        return replace(self, data=read_only(checked), asimov=None)

    def with_asimov(self, asimov: Asimov) -> "CompiledLikelihood":
        return replace(
            self.with_data(self.expected_data(asimov_point(self, asimov))), asimov=asimov
        )

    def with_settings(self, settings: Settings) -> "CompiledLikelihood":
        return replace(self, settings=settings, scaled_as=self.coefficients)

    def confined(self, settings: Settings, index: int) -> Settings:
        return self.model.confined(settings)

    def source(self) -> Source:
        """What this was compiled from, with the data and the settings that it was given since."""
        if self.description is None:
            raise InputError(
                "This likelihood has left its source behind. Start from the workspace."
            )
        description = self.description.with_data(self.data.tolist()).with_settings(self.settings)
        description = replace(description, pois=self.pois, asimov=self.asimov, started=self.started)
        twin = self.pyhf_model
        return Source(
            description, self.label, twin.specification if isinstance(twin, Builder) else twin
        )

    def detached(self) -> "CompiledLikelihood":
        """A copy without the document or pyhf model it came from: small enough to send."""
        return replace(self, label=None, pyhf_model=None, description=None)

    def expected_data(self, x: Array) -> Array:
        # Checking them raises to zero what rounding has made negative.
        with numerics():
            return self.model.checked_data(self.model.expected_data(x), np.zeros(0))

    def yields(self, x: Array) -> Array:
        with numerics():
            return self.model.expected_data(x)[: self.model.bin_count]

    def is_defined(self, x: Array) -> bool:
        with numerics():
            return bool(np.isfinite(self.model.derived.extend(x[:, None])).all())

    def asimov_data(self, x: Array) -> tuple[Array, float]:
        data = self.expected_data(x)
        return data, float(Nll.on(self.model, data).constant[0])

    def sample(self, x: Array, rng: np.random.Generator, count: int) -> Array:
        """A row for each of `count` toys at the parameters x: counts, then auxiliary data."""
        model = self.model
        counts = rng.poisson(self.expected_data(x)[: model.bin_count], (count, model.bin_count))
        quantities = model.derived.extend(x[:, None])[:, 0]
        return np.hstack([counts, model.constraints.sample(quantities, rng, count)])

    def wanted(self, pois: Patterns | None) -> list[str]:
        """The names of the parameters of interest, among parameters and defined quantities."""
        quantities = self.model.quantities
        with naming(self.label):
            return [
                quantities[row] for row in choose_pois(pois, self.pois, quantities, self.settings)
            ]

    def minimize(self, settings: Settings | None = None, *, search: bool = True) -> Minimum:
        with naming(self.label):
            return searching.minimize(self.objective, settings or self.settings, search=search)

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
        objective = self.objective if data is None else self.objective_on(data)
        return searching.refit(
            objective,
            near,
            parameters,
            values,
            settings or self.settings,
            starts=starts,
            search=search,
            tolerance=ROUGH if rough else CONVERGED,
        )

    def are_suspect(self, near: Minimum, x: Array, data: Array | None = None) -> Array:
        """For each row of fitted parameters, whether the likelihood may have another minimum."""
        if self.may_turn or not len(x):
            return np.ones(len(x), dtype=bool)
        objective = self.objective if data is None else self.objective_on(data)
        return searching.are_suspect(objective, near, x, self.settings)

    def reported(self, x: Array, data: Array | None = None) -> Array:
        """As for any `Fittable`. `data` gives each row its own."""
        if (scales := self.coefficients) is None:
            return x
        rows, columns = np.nonzero((np.abs(x) > scales.reaches) & ~self.settings.fixed)
        if not len(rows):
            return x
        objective = self.objective if data is None else self.objective_on(data[rows])
        further, shown = x[rows], x.copy()
        further[np.arange(len(rows)), columns] *= _FURTHER
        with numerics():
            here, there = (
                objective.at_many(p.T).values for p in (x[rows], self.settings.clip(further))
            )
        ran = there < here + LOWER
        bounds = self.settings.clip(np.copysign(np.inf, x))
        shown[rows[ran], columns[ran]] = bounds[rows[ran], columns[ran]]
        return shown

    def landmarks(self, index: int) -> Array:
        assert self.coefficients is not None
        unit, reach = self.coefficients.units[index], self.coefficients.reaches[index]
        sizes = np.geomspace(unit, 10 * reach, _LANDMARKS)
        return np.concatenate([-sizes, [0.0], sizes])

    def record(self, minimum: Minimum, roles: Roles | None = None) -> Fit:
        """The public record of a minimum."""
        roles = roles or roles_at(minimum, ())
        shown = self.reported(roles.x[None])[0]
        if (ran := (shown != roles.x) & ~minimum.settings.fixed).any():
            at_bound, unused = roles.at_bound | ran, roles.unused & ~ran
            roles = replace(
                roles, x=np.where(ran, shown, roles.x), at_bound=at_bound, unused=unused
            )
        fit = record_fit(self.names, minimum.nll, minimum.settings, roles)
        return replace(fit, zero_yields=minimum.edges, asimov=self.asimov is not None)

    def expand(self, pois: list[int], minimum: Minimum | None = None) -> Expansion:
        with naming(self.label), numerics():
            minimum = minimum or self.minimize()
            roles = roles_at(minimum, pois)
            self._require_regular(roles)
            try:
                require_used(pois, roles, self.names)
                inverse = invert_at(self.objective, minimum, roles)
            except FitError as error:
                if not self.data[: self.model.bin_count].any():
                    raise FitError(
                        "No events were observed in any bin, so the likelihood has no peak and "
                        "there is no covariance. Set an upper limit instead, with upper_limit "
                        "(profilecov upper-limit)."
                    ) from error
                raise
            priors, constrained = self._priors(roles)
        fit = self.record(minimum, roles)
        origin = replace(self.origin, priors=priors)
        return Expansion(fit, minimum, pois, roles, inverse, origin, constrained)

    def _require_regular(self, roles: Roles) -> None:
        """Refuse a covariance where a formula leaves the likelihood without a curvature."""
        if (link := self.model.formulas) is None:
            return
        remedy = "so there is no covariance. Take intervals from Profile (profilecov profile)."
        if (ran := self.reported(roles.x[None])[0] != roles.x).any():
            raise FitError(
                f"The data drive {listing(chosen(self.names, ran))} as far out as it can go, where "
                f"the likelihood levels off, {remedy}"
            )
        curvature = link.functions.curvature(roles.x[link.inputs], np.ones(len(link.outputs)))
        singular = link.inputs[~np.isfinite(curvature.diagonal()) & roles.varying[link.inputs]]
        if len(singular):
            raise FitError(
                f"The best fit has {listing(self.names[index] for index in singular)} where a root "
                f"in a formula is zero and the likelihood has no curvature, {remedy}"
            )

    def _priors(self, roles: Roles) -> tuple[Priors, dict[str, Array]]:
        """The constraint terms, and ∂y/∂x for each derived quantity y that has one."""
        model, count = self.model, len(self.names)
        x, varying, per_bin, slopes = roles.x, roles.varying, model.per_bin, {}
        if len(derived := model.constraints.measured[model.constraints.measured >= count]):
            quantities = model.derived.extend(x[:, None])
            rows = model.derived.chain(
                quantities, 1.0 * (derived[:, None] == np.arange(len(quantities)))
            )
            x = quantities[: len(model.quantities), 0]
            varying, per_bin = (np.pad(mask, (0, len(x) - count)) for mask in (varying, per_bin))
            varying[derived] = (rows * roles.varying).any(axis=1)
            slopes = {
                model.quantities[i]: row for i, row in zip(derived, rows, strict=True) if varying[i]
            }
        auxdata, names = self.data[model.bin_count :], model.quantities[: len(x)]
        return describe_priors(model.constraints, auxdata, x, names, varying, per_bin), slopes

    def surface(self) -> Surface:
        return Surface.of(replace(self.objective, wall=WALL))

    def rounded_nll(self, x: Array) -> float:
        return self.objective.exact.at(x).nll_as_pyhf_rounds_it()

    def without_our_code(self) -> Fittable:
        if self.pyhf_model is None:
            raise InputError("pyhf cannot compute this likelihood. Use the engine 'compiled'.")
        from profilecov.likelihoods.blackbox.pyhf_logpdf import pyhf_black_box

        return pyhf_black_box(self.pyhf_model(), self.data).with_settings(self.settings)

    def agreement(self, points: Sequence[Array]) -> Agreement:
        if self.pyhf_model is None:
            return Agreement(points=0)
        from profilecov.workspaces.built_model import pyhf_nll, pyhf_rounding

        model, exact = self.pyhf_model(), self.objective.exact
        ours = np.array([exact.at(x).value + exact.constant[0] for x in points])
        theirs = np.array([pyhf_nll(model, x, self.data) for x in points])
        # Where events meet a yield of zero or less, neither has a number.
        defined = np.isfinite(ours) | np.isfinite(theirs)
        differences = np.abs(ours - theirs)[defined]
        agrees = np.all(differences <= [pyhf_rounding(exact.counts, nll) for nll in ours[defined]])
        return Agreement(len(differences), 2 * float(differences.max(initial=0)), bool(agrees))
