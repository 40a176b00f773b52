"""`constrain`: an earlier measurement as a constraint in a model, with nothing counted twice."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyhf

from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import InputError, checking_options, listing, suggestion
from profilecov.histfactory.description import Constraint, Description, Normal, Poisson
from profilecov.likelihoods.building import as_compiled
from profilecov.likelihoods.compiled import CompiledLikelihood
from profilecov.likelihoods.public import Likelihood, transformed
from profilecov.names import labels, positions
from profilecov.plugins.constrained_model import constrained
from profilecov.plugins.constraint_terms import (
    Attachment,
    Straightened,
    constraints_by_name,
    measured_names,
)
from profilecov.provenance.merging import (
    UNNAMED_REMEDY,
    ask_about_labels,
    declared,
    with_constraints,
)
from profilecov.provenance.priors import Prior
from profilecov.provenance.record import Provenance
from profilecov.provenance.verdict import warn_if_failed
from profilecov.surrogates.result import Surrogate
from profilecov.workspaces.built_model import outline

_SEPARATE = "separate (--separate)"


@checking_options
def constrain(
    model: Any,
    covariance: Covariance | JointCovariance | Surrogate,
    *,
    rename: Mapping[str, str] | None = None,
    drop_missing: bool = False,
    shared: str | Iterable[str] = (),
    separate: str | Iterable[str] = (),
) -> Any:
    """A copy of a `pyhf.Model` or a `Likelihood` in which a measurement constrains parameters.

    The constraint replaces the model's own on those parameters, and their bounds narrow to the
    measurement's. It adds auxiliary data, so the data are `observed + model.config.auxdata` of the
    new model, and Asimov data and toys move them.

    A covariance from a fit also constrains those of the fit's nuisance parameters that the model
    has, with their correlations. Their priors then count once.

    Parameters
    ----------
    covariance
        A `Covariance`, a `JointCovariance` or a `Surrogate`. A covariance without values takes the
        centres of the constraints that it replaces.
    rename
        {name in the measurement: name in the model}.
    drop_missing
        Profile the quantities that the model lacks. By default they are an error.
    shared
        Names or patterns of nuisance parameters that really are the model's. This is needed for
        staterror and shapesys parameters, whose names recur in unrelated analyses, and for the
        labels of someone else's table.
    separate
        Names or patterns of nuisance parameters that are not the model's, despite their names.

    Examples
    --------
    >>> model = pyhf.simplemodels.uncorrelated_background([10], [50], [5])
    >>> data = [62, *model.config.auxdata]
    >>> earlier = pc.Covariance([[0.25]], [1.0], ["mu"])
    >>> constrained = pc.constrain(pc.Likelihood(model, data=data), earlier)
    >>> pc.from_pyhf(constrained).errors.round(2)
    array([0.44])
    """
    if not isinstance(covariance, Covariance | JointCovariance | Surrogate):
        raise InputError("constrain takes a Covariance(matrix, values, names) or a Surrogate.")
    request = Request(covariance, dict(rename or {}), drop_missing, shared, separate)
    if isinstance(model, Likelihood | CompiledLikelihood):
        own = as_compiled(model).origin
        made: list[Attachment] = []

        def describe(description: Description) -> Description:
            made.append(request.attachment(description, own))
            return made[0].applied(description)

        result = transformed(model, describe, partial(_attached, made))  # type: ignore[type-var]
    elif isinstance(model, pyhf.Model) and model.batch_size is None:
        description = outline(model)
        result = _attached([request.attachment(description, description.origin)], model)
    else:
        raise InputError(
            "constrain takes a Likelihood, or a pyhf.Model without batching: use workspace.model()."
        )
    warn_if_failed(covariance.origin.check)
    return result


def _attached(attachments: list[Attachment], model: Any) -> Any:
    return constrained(model, attachments[0].applied(outline(model)))


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `constrain`."""

    measurement: Covariance | JointCovariance | Surrogate
    rename: Mapping[str, str]
    drop_missing: bool
    shared: str | Iterable[str]
    separate: str | Iterable[str]

    def attachment(self, model: Description, origin: Provenance) -> Attachment:
        """The term to add to a model that contains `origin`."""
        return _Match(self, model).attachment(origin)


class _Match:
    """A measurement's names against a model's. Sets hold the names that the measurement uses."""

    def __init__(self, request: Request, model: Description) -> None:
        self.request, self.model, given = request, model, request.measurement
        self.given = given.profiled if isinstance(given, JointCovariance) else given
        self.parameters = {parameter.name: parameter for parameter in model.parameters}
        self.constraints = constraints_by_name(model)
        self.joint = getattr(self.given, "joint", None)
        self.origin = (self.joint or self.given).origin
        self.per_bin = self.given.origin.per_bin
        nuisances = [*(self.joint.nuisance_names if self.joint else ())]
        everything = list(
            dict.fromkeys([*self.given.names, *nuisances, *sorted(self.origin.hidden)])
        )
        self.nuisances = everything[len(self.given) :]
        positions(request.rename, everything, "the names to replace")
        # Of the covariance of a whole fit, some of the quantities are nuisance parameters.
        optional = sorted({*nuisances, *self.nuisances, *self.per_bin})
        self.shared, self.separate = declared(optional, request.shared, request.separate)
        # To give a parameter the model's name is to say that it is the model's.
        self.shared.update(set(request.rename) - self.separate)

    def in_model(self, name: str) -> str:
        return self.request.rename.get(name, name)

    def attachment(self, model_origin: Provenance) -> Attachment:
        measured = self._measured()
        taken = {*map(self.in_model, measured), *self.request.rename.values()}
        common = self._common_nuisances(taken)
        labelled = self.origin.publications.keys() - self.shared
        ask_about_labels([name for name in (*measured, *common) if name in labelled])
        carried = [name for name in common if self.joint and name in self.joint.nuisance_names]
        kept = [*measured, *carried]
        names = labels(map(self.in_model, kept), len(kept))
        # A profiled parameter whose name the model has given to something else is not that one.
        apart = self.separate | (taken.intersection(self.nuisances) - self.request.rename.keys())
        whole = self.joint._shareable if self.joint else self.origin
        own = whole.checked(self.given.origin.check).restricted(kept).disowned(apart)
        origin = own.as_prior(kept, self.request.rename, self.joint)
        with_constraints(model_origin, [self.in_model(name) for name in common], origin)
        self._require_first_constraint(names)
        if origin.inputs[0].has_unnamed:
            self._warn_of_unnamed(names)
        if isinstance(self.given, Surrogate):
            surrogate, (entry,) = self._surrogate(measured), origin.inputs
            # Its prior is on these, and so is folded into the fit as that of any formula is.
            entry = replace(entry, names=entry.names.union(Straightened(surrogate).names))
            return Attachment(surrogate, replace(origin, inputs=(entry,)))
        self._require_same_priors(carried)
        covariance = self._with_nuisances(carried).select(kept)
        return Attachment(self._centred(covariance, names), origin)

    def _measured(self) -> list[str]:
        """The measured quantities that are the model's."""
        apart = (self.per_bin - self.shared) | self.separate
        wanted = [name for name in self.given.names if name not in apart]
        if not wanted:
            raise InputError(
                f"{listing(self.given.names)} are all kept apart from the model's, as staterror "
                "and shapesys parameters are. List those that are the model's in shared (--shared)."
            )
        known = self.constraints
        missing = [self.in_model(name) for name in wanted if self.in_model(name) not in known]
        if missing and (not self.request.drop_missing or len(missing) == len(wanted)):
            raise InputError(
                f"The model has no parameter {listing(missing)}. "
                f"{suggestion(missing[0], known)} Map names with rename (--rename), or drop "
                "them with drop_missing (--drop-missing)."
            )
        return [name for name in wanted if self.in_model(name) in known]

    def _common_nuisances(self, taken: Collection[str]) -> list[str]:
        """The profiled parameters that are the model's too."""
        common = []
        for name in self.nuisances:
            own = self.parameters.get(self.in_model(name))
            if own is None or name in self.separate:
                continue
            if own.name in taken and name not in self.request.rename:
                continue
            if name in self.shared:
                common.append(name)
            elif own.fixed or own.per_bin or name in self.origin.per_bin:
                continue
            elif name in self.model.pois and self.given is self.request.measurement:
                warnings.warn(
                    f"The model's parameter of interest '{name}' is taken to differ from the "
                    "nuisance parameter of that name in the constraint's fit. To say which is "
                    f"right, list it in shared (--shared) or in {_SEPARATE}.",
                    stacklevel=2,
                )
                self.separate.add(name)
            else:
                common.append(name)
        return common

    def _require_first_constraint(self, names: Sequence[str]) -> None:
        earlier = measured_names(self.model)
        if twice := [name for name in names if name in earlier]:
            raise InputError(
                f"{listing(twice)} already has a multivariate constraint. Merge the measurements "
                "with combine, and constrain once."
            )

    def _warn_of_unnamed(self, names: Sequence[str]) -> None:
        if any(
            isinstance(p.constraint, Normal | Poisson) and not (p.per_bin or p.fixed)
            for p in self.model.parameters
            if p.name not in names
        ):
            warnings.warn(
                "This covariance no longer knows its nuisance parameters, so they are taken to "
                f"differ from the model's. {UNNAMED_REMEDY}",
                stacklevel=2,
            )

    def _require_same_priors(self, common: Sequence[str]) -> None:
        """The fit's covariance can replace only a constraint that it contains."""
        priors = self.joint.priors if self.joint else None
        if priors is None and self.given is not self.request.measurement:
            return
        theirs = priors.by_name() if priors and common else {}
        for name in common:
            own, found = _prior_of(self.constraints[self.in_model(name)]), theirs.get(name)
            if own is None or name in self.shared:
                continue
            if found is None or not own.agrees(found._replace(links={})):
                raise InputError(
                    f"The prior of '{name}' is {own} in the model, but {found or 'not known'} in "
                    "the constraint's fit. List it in shared (--shared) to replace the model's, "
                    f"or in {_SEPARATE} if they are different things."
                )

    def _with_nuisances(self, common: Sequence[str]) -> Covariance:
        """The covariance as given, regularised or not, with rows for these nuisance parameters."""
        assert isinstance(self.given, Covariance)
        if self.joint is None or not common:
            return self.given
        full, count = self.joint.full.select([*self.given.names, *common]), len(self.given)
        matrix = full.matrix.copy()
        matrix[:count, :count] = self.given.matrix
        return full._with_matrix(matrix)

    def _centred(self, covariance: Covariance, names: Sequence[str]) -> Covariance:
        """The covariance under the model's names, with values, and with nothing else it carried."""
        covariance._require_errors("a constraint")
        if covariance.values is not None:
            centre, bounds = covariance._require_constraint(), covariance.bounds
            return Covariance(
                covariance.matrix, covariance.values, names, centre=centre, bounds=bounds
            )
        priors = {name: _prior_of(self.constraints[name]) for name in names}
        if free := [name for name, prior in priors.items() if prior is None]:
            raise InputError(
                f"This covariance came without central values, and the model has no constraint on "
                f"{listing(free)} to take a centre from. Give `values` when making or loading it."
            )
        centres = {name: prior.centre for name, prior in priors.items() if prior}
        return Covariance(covariance.matrix, centres, names, bounds=covariance.bounds)

    def _surrogate(self, measured: Sequence[str]) -> Surrogate:
        """The surrogate under the model's names. Its other parameters will join the model."""
        assert isinstance(self.given, Surrogate)
        names = {name: self.in_model(name) for name in self.given.names}
        for name in set(names).difference(measured):
            while names[name] in self.constraints:
                names[name] += "'"
        return self.given.rename(names)


def _prior_of(constraint: Constraint | None) -> Prior | None:
    if isinstance(constraint, Poisson):
        return Prior(constraint.datum / constraint.scale, constraint.scale**-0.5)
    return Prior(*constraint) if isinstance(constraint, Normal) else None
