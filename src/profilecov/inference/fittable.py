"""Whatever can be fitted: a compiled likelihood, or a function that we can only call."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from profilecov.arrays import Array
from profilecov.errors import FitError, InputError, listing, suggestion
from profilecov.fitting.curvature import Roles
from profilecov.fitting.minimum import Minima, Minimum
from profilecov.fitting.settings import Settings
from profilecov.fitting.surface import Surface
from profilecov.histfactory.description import Asimov
from profilecov.inference.expansion import Expansion, chosen
from profilecov.names import matching
from profilecov.provenance.record import Provenance

Patterns: TypeAlias = str | Iterable[str] | None


class Fittable(Protocol):
    """A likelihood with its data, as every function that fits one sees it.

    Attributes
    ----------
    label
        The file to name in messages, if there is one.
    pois
        The names or patterns of the default parameters of interest.
    engine
        Whose likelihood it is: "compiled", "pyhf" or "minuit".
    origin
        What it contains. Its priors are listed only once it is expanded.
    asimov
        Where its data are expected, if they are Asimov data.
    """

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def label(self) -> str | None: ...

    @property
    def pois(self) -> tuple[str, ...]: ...

    @property
    def engine(self) -> str: ...

    @property
    def origin(self) -> Provenance: ...

    @property
    def asimov(self) -> Asimov | None: ...

    @property
    def may_turn(self) -> bool:
        """Whether what it predicts may come back as a parameter goes on, as a formula's can."""

    def choose(self, pois: Patterns) -> list[int]:
        """The positions of the parameters of interest."""

    def minimize(self, settings: Settings | None = None, *, search: bool = True) -> Minimum:
        """The lowest minimum that can be found; without `search`, the nearest."""

    def expand(self, pois: list[int], minimum: Minimum | None = None) -> Expansion:
        """The Gaussian at a minimum, by default the best fit."""

    def refit(
        self,
        near: Minimum,
        parameters: Array,
        values: Array,
        *,
        starts: Array | None = None,
        settings: Settings | None = None,
        search: bool = True,
    ) -> Minima:
        """A fit near a known minimum for each row of `values`, with `parameters` held there.

        `parameters` has the positions for all rows, or a row of them for each. Values may lie
        beyond the bounds. `starts` has a row of all parameters for each fit.
        """

    def are_suspect(self, near: Minimum, x: Array) -> Array:
        """For each row of fitted parameters, whether a search could look for another minimum."""

    def local(self, x: Array) -> tuple["Fittable", Array]:
        """This likelihood around x in the parameters of its expansions, and x in those."""

    def reported(self, x: Array) -> Array:
        """Rows of fitted parameters, with any that ran away put at the bound ahead of it."""

    def landmarks(self, index: int) -> Array:
        """Values of one parameter that span all that it does, for a fit that ran away along it."""

    def surface(self) -> Surface:
        """The function, for Minuit."""

    def pyhf_nll(self) -> Callable[[Array], float] | None:
        """pyhf's own −ln L, where that is an independent account of this likelihood."""


def choose_pois(
    pois: Patterns, default: Sequence[str], names: Sequence[str], settings: Settings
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
