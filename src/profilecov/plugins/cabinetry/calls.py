"""What all of cabinetry's calls share: the model with its settings, the log, and failures."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

from pyhf.exceptions import FailedMinimization
from scipy.optimize import OptimizeResult

from profilecov.errors import FitError, InputError, suggestion
from profilecov.fitting.settings import Settings
from profilecov.inference.adapters import as_fittable
from profilecov.inference.fittable import Fittable

Inits: TypeAlias = Sequence[float] | None
Flags: TypeAlias = Sequence[bool] | None
Bounds: TypeAlias = Sequence[tuple[float, float]] | None

# Below cabinetry's logger, so that cabinetry.set_logging() shows our results as it does its own.
log = logging.getLogger("cabinetry.profilecov")


class FailedFitError(FitError, FailedMinimization):
    """A `FitError` that a script written for cabinetry catches too."""

    def __init__(self, message: str) -> None:
        Exception.__init__(self, message)
        self.result = OptimizeResult(success=False, message=message)


@contextmanager
def failing_as_pyhf() -> Iterator[None]:
    """Make each `FitError` inside a `FailedMinimization` as well."""
    try:
        yield
    except FitError as error:
        raise FailedFitError(str(error)) from error


def fittable_of(
    model: Any, data: Any, init_pars: Inits, fix_pars: Flags, par_bounds: Bounds
) -> Fittable:
    """The model on these data. A setting that is None or empty is the model's own."""
    if not hasattr(model, "logpdf"):
        raise InputError(
            f"The model must be a pyhf.Model, not a {type(model).__name__}. "
            "cabinetry.model_utils.model_and_data makes one from a workspace."
        )
    if data is None:
        raise InputError("Give the data: the counts, followed by the auxiliary data.")
    fittable: Any = as_fittable(model, data=data)
    config, count, chosen = model.config, len(fittable.names), []
    for argument, given, suggested in (
        ("init_pars", init_pars, config.suggested_init),
        ("par_bounds", par_bounds, config.suggested_bounds),
        ("fix_pars", fix_pars, config.suggested_fixed),
    ):
        if given is not None and len(given) not in (0, count):
            raise InputError(
                f"{argument} has {len(given)} entries. Give one for each of the model's {count} "
                "parameters, in the order of model.config.par_names."
            )
        chosen.append(given if given is not None and len(given) else suggested())
    return replace(fittable, settings=Settings.checked(fittable.names, *chosen))


def index_of(name: str, fittable: Fittable) -> int:
    """The position of a parameter. As in cabinetry, a name is never a pattern."""
    if name not in fittable.names:
        raise InputError(f"The model has no parameter '{name}'. {suggestion(name, fittable.names)}")
    return fittable.names.index(name)


def poi_index(model: Any, poi_name: str | None, fittable: Fittable) -> int:
    """The position of the parameter of interest, by default the model's."""
    if poi_name is not None:
        return index_of(poi_name, fittable)
    if model.config.poi_index is None:
        raise InputError("The model names no parameter of interest. Choose one with poi_name.")
    return model.config.poi_index
