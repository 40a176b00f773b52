"""Whatever can be fitted: a compiled likelihood, or a function that we can only call.

Profiles, limits and checks ask a `Fittable` for what they need, and not which of the two it is.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from profilecov.arrays import Array
from profilecov.errors import FitError, InputError, listing, naming, suggestion
from profilecov.fitting.curvature import Roles
from profilecov.fitting.objective import Minima, Minimum
from profilecov.fitting.settings import Settings
from profilecov.fitting.surface import Surface
from profilecov.histfactory.coefficients import Coefficients
from profilecov.histfactory.derived import Link
from profilecov.histfactory.description import Asimov
from profilecov.likelihoods.expansion import Expansion, chosen
from profilecov.names import Patterns, matching
from profilecov.provenance.record import Provenance

_Self = TypeVar("_Self", bound="Fittable")


class Agreement(NamedTuple):
    """The largest difference from pyhf's −2 ln L at so many points, and if rounding explains it."""

    points: int | None = None
    difference: float | None = None
    agrees: bool | None = None


class Fittable:
    """A likelihood with its data. Subclasses are frozen dataclasses.

    The defaults here suit a function of which nothing more is known.

    Attributes
    ----------
    label
        The file to name in messages, if there is one.
    pois
        The names or patterns of the default parameters of interest.
    engine
        For the record, whose likelihood it is: "compiled", "pyhf" or "minuit".
    origin
        What it contains. Its priors are listed only once it is expanded.
    asimov
        Where its data are expected, if they are Asimov data.
    minuit
        The user's `Minuit`, if it came from one.
    seeks_rivals
        Whether its own fits try the far minima that the model allows.
    has_sign_conventions
        Whether the sign of a parameter such as a width may be a convention.
    is_slow
        Whether a cross-check on it takes long enough for a progress bar.
    """

    names: tuple[str, ...]
    settings: Settings
    label: str | None
    pois: tuple[str, ...]
    engine: str
    origin: Provenance
    asimov: Asimov | None
    minuit: Any = None
    seeks_rivals = False
    has_sign_conventions = False
    is_slow = True

    # Fits.

    def choose(self, pois: Patterns | None) -> list[int]:
        """The positions of the parameters of interest."""
        with naming(self.label):
            return choose_pois(pois, self.pois, self.names, self.settings)

    def minimize(self, settings: Settings | None = None, *, search: bool = True) -> Minimum:
        """The lowest minimum that can be found; without `search`, the nearest."""
        raise NotImplementedError

    def expand(self, pois: list[int], minimum: Minimum | None = None) -> Expansion:
        """The Gaussian at a minimum, by default the best fit."""
        raise NotImplementedError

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
        """A fit near a known minimum for each row of `values`, with `parameters` held there.

        `parameters` has the positions for all rows, or a row of them for each. Values may lie
        beyond the bounds. `starts` has a row of all parameters for each fit, and `data` a row of
        other data. A `rough` fit may end early.
        """
        raise NotImplementedError

    def are_suspect(self, near: Minimum, x: Array) -> Array:
        """For each row of fitted parameters, whether a search could look for another minimum."""
        return np.zeros(len(x), dtype=bool)

    def with_settings(self: _Self, settings: Settings) -> _Self:
        """The same likelihood with other starts, bounds and fixed parameters."""
        return replace(self, settings=settings)  # type: ignore[type-var]

    # What formulas change.

    @property
    def formulas(self) -> Link | None:
        """Its formulas, if it is known to have any."""
        return None

    @property
    def coefficients(self) -> Coefficients | None:
        """The scales of the parameters in those."""
        return None

    @property
    def may_turn(self) -> bool:
        """Whether what it predicts may come back as a parameter goes on, as a formula's can."""
        return True

    @property
    def holds_beyond_bounds(self) -> bool:
        """Whether it is known to make sense beyond the bounds, while the yields are positive."""
        return False

    @property
    def untied(self) -> "Fittable":
        """This likelihood without the parameters that stand for defined quantities."""
        return self

    def confined(self, settings: Settings, index: int) -> Settings:
        """`settings`, less the values that no formula takes, or that one parameter cannot reach."""
        return settings

    def local(self, x: Array) -> tuple["Fittable", Array]:
        """This likelihood around x in the parameters of its expansions, and x in those."""
        return self, x

    def reported(self, x: Array) -> Array:
        """Rows of fitted parameters, with any that ran away put at the bound ahead of it."""
        return x

    def landmarks(self, index: int) -> Array:
        """Values of one parameter that span all that it does, for a fit that ran away along it."""
        return np.zeros(0)

    # What tests and limits need.

    def expected_data(self, x: Array) -> Array:
        """The expected counts, then the expected auxiliary data."""
        raise _no_data()

    def yields(self, x: Array) -> Array:
        """The expected counts, whatever their sign."""
        raise _no_data()

    def is_defined(self, x: Array) -> bool:
        """Whether every formula has a value."""
        return bool(np.isfinite(self.yields(x)).all())

    def with_data(self: _Self, data: ArrayLike) -> _Self:
        """The same model and settings on other counts, with or without auxiliary data."""
        raise _no_data()

    def with_asimov(self: _Self, asimov: Asimov) -> _Self:
        """The same model on the data that are expected at these parameters."""
        raise _no_data()

    def asimov_data(self, x: Array) -> tuple[Array, float]:
        """The data expected at x, and their least −ln L, which needs no fit: it is at x."""
        raise _no_data()

    # What a cross-check needs.

    def surface(self) -> Surface:
        """The function, for Minuit."""
        raise NotImplementedError

    def rounded_nll(self, x: Array) -> float:
        """−ln L up to a constant, with the rounding that a user's own HESSE would meet."""
        raise NotImplementedError

    def without_our_code(self) -> "Fittable":
        """The same likelihood as pyhf, or whoever wrote it, computes it."""
        return self

    def agreement(self, points: Sequence[Array]) -> Agreement:
        """Our −ln L beside that of pyhf's `logpdf`, if ours is a second account of it."""
        return Agreement()


def _no_data() -> InputError:
    return InputError(
        "A Minuit does not say what data to expect without a signal, which a test needs. Give "
        "a workspace or a pyhf.Model, or take an interval from Profile."
    )


def choose_pois(
    pois: Patterns | None, default: Sequence[str], names: Sequence[str], settings: Settings
) -> list[int]:
    """The positions of B: the given names or patterns, else the model's own POIs.

    `names` may go on beyond the parameters, with derived quantities.
    """
    if settings.fixed.all():
        raise InputError("No parameter is free, so there is nothing to measure. Free at least one.")
    fixed = set(chosen(names, settings.fixed))
    if pois is None:
        if not default:
            raise InputError(
                "The model names no parameter of interest. Choose some with pois (--poi), from "
                f"{listing(chosen(names, ~settings.fixed))}."
            )
        present = [name for name in default if name in names or f"{name}[0]" in names]
        if not present:
            raise InputError(
                f"The measurement's POI '{default[0]}' is on no sample, as in a background-only "
                "workspace. Apply a signal patch, or choose other parameters with pois (--poi). "
                + suggestion(default[0], chosen(names, ~settings.fixed))
            )
        pois = [name for name in present if name not in fixed] or present
    found = matching(pois, names, skip=fixed)
    if not found:
        raise InputError("Name at least one parameter of interest.")
    if frozen := [names[index] for index in found if names[index] in fixed]:
        raise InputError(
            f"{listing(frozen)} is fixed, so it has no error. Free it with "
            f"fixed={{'{frozen[0]}': False}} (--fixed NAME=free), or measure something else."
        )
    return found


def asimov_point(likelihood: Fittable, asimov: Asimov) -> Array:
    """The parameters at which Asimov data are expected. Those that it lacks are at their start."""
    starts = zip(likelihood.names, likelihood.settings.inits.tolist(), strict=True)
    return np.array([(asimov.values or {}).get(name, start) for name, start in starts])


def require_used(pois: Sequence[int], roles: Roles, names: Sequence[str]) -> None:
    """Refuse to measure a parameter that the likelihood does not depend on."""
    if idle := [names[index] for index in pois if roles.unused[index]]:
        raise FitError(
            f"Nothing depends on {listing(idle)}: the likelihood is flat along it. Check that its "
            "samples have a yield, or measure another parameter. If a formula is flat only at the "
            "best fit, take intervals from Profile."
        )
