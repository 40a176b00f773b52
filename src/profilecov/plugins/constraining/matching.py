"""Deciding which of a measurement's parameters are the model's, so that nothing counts twice."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from profilecov.errors import InputError, listing, suggestion
from profilecov.gaussian.covariance import Covariance
from profilecov.gaussian.joint import JointCovariance
from profilecov.gaussian.names import labels, matching, positions
from profilecov.gaussian.origin import Contents, as_prior, contents_of, per_bin_names
from profilecov.gaussian.surrogate import Surrogate
from profilecov.histfactory.description import Constraint, Description, Normal, Poisson
from profilecov.plugins.constraining.terms import Attachment, constraints_by_name, measured_names

_SAME = 1e-6
_SEPARATE = "separate (--separate)"


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `constrain`."""

    measurement: Covariance | JointCovariance | Surrogate
    rename: Mapping[str, str]
    drop_missing: bool
    shared: str | Iterable[str]
    separate: str | Iterable[str]

    def attachment(self, model: Description, data_ids: frozenset[str]) -> Attachment:
        """The term to add to a model that contains the data `data_ids`."""
        match = _Match(self, model)
        if match.contents.data_ids & data_ids:
            raise InputError(
                "The model already contains data of this constraint, in its channels or in an "
                "earlier constraint, and they would count twice. Leave one out, or mask the shared "
                "channel."
            )
        return match.attachment()


class _Match:
    """A measurement's names against a model's. Sets hold the names that the measurement uses."""

    def __init__(self, request: Request, model: Description) -> None:
        self.request, self.model, given = request, model, request.measurement
        self.given = given.profiled if isinstance(given, JointCovariance) else given
        self.parameters = {parameter.name: parameter for parameter in model.parameters}
        self.constraints = constraints_by_name(model)
        if isinstance(self.given, Surrogate):
            self.joint, self.per_bin = None, frozenset[str]()
            self.contents = Contents(self.given.data_ids, self.given.nuisances)
        else:
            self.joint, self.per_bin = self.given.joint, per_bin_names(self.given)
            self.contents = contents_of(self.given)
        nuisances = [*(self.joint.nuisance_names if self.joint else ())]
        everything = list(
            dict.fromkeys([*self.given.names, *nuisances, *sorted(self.contents.nuisances or ())])
        )
        self.nuisances = everything[len(self.given) :]
        positions(request.rename, everything, "the names to replace")
        # Of the covariance of a whole fit, some of the quantities are nuisance parameters.
        optional = sorted({*nuisances, *self.nuisances, *self.per_bin})
        self.shared, self.separate = (
            {optional[index] for index in matching(patterns, optional, "nuisance parameter")}
            for patterns in (request.shared, request.separate)
        )
        if both := self.shared & self.separate:
            raise InputError(f"{listing(sorted(both))} cannot be both shared and separate.")
        # To give a parameter the model's name is to say that it is the model's.
        self.shared.update(set(request.rename) - self.separate)

    def in_model(self, name: str) -> str:
        return self.request.rename.get(name, name)

    def attachment(self) -> Attachment:
        measured = self._measured()
        common = self._common_nuisances(taken={self.in_model(name) for name in measured})
        carried = set(self.joint.nuisance_names if self.joint else ())
        if lost := [name for name in common if name not in carried]:
            raise InputError(
                f"The constraint has profiled {listing(lost)}, which the model has too, so their "
                "correlation would be lost and their priors counted twice. Measure them as "
                "parameters of interest too, use the joint covariance, or fit the workspaces "
                f"together as a list. If they are different things, list them in {_SEPARATE}."
            )
        names = labels(map(self.in_model, [*measured, *common]), len(measured) + len(common))
        profiled = self._profiled([*measured, *common], names)
        if isinstance(self.given, Surrogate):
            return Attachment(self._surrogate(measured), self.contents.data_ids, profiled)
        self._require_same_priors(common)
        covariance = self._with_nuisances(common).select([*measured, *common])
        data_ids = as_prior(self.contents.data_ids, names)
        return Attachment(self._centred(covariance, names), data_ids, profiled)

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
        per_bin = per_bin_names(self.joint) if self.joint else ()
        taken, common = {*taken, *self.request.rename.values()}, []
        for name in self.nuisances:
            own = self.parameters.get(self.in_model(name))
            if own is None or name in self.separate:
                continue
            if own.name in taken and name not in self.request.rename:
                continue
            if name in self.shared:
                common.append(name)
            elif own.fixed or own.per_bin or name in per_bin:
                continue
            elif name in self.model.pois and self.given is self.request.measurement:
                warnings.warn(
                    f"The model's parameter of interest '{name}' is taken to differ from the "
                    "nuisance parameter of that name in the constraint's fit. To say which is "
                    f"right, list it in shared (--shared) or in {_SEPARATE}.",
                    stacklevel=2,
                )
            else:
                common.append(name)
        return common

    def _profiled(self, kept: Sequence[str], names: Sequence[str]) -> frozenset[str]:
        """The nuisance parameters that stay hidden in the constraint, and in no earlier one."""
        model, earlier = self.model, measured_names(self.model)
        if twice := [name for name in names if name in earlier]:
            raise InputError(
                f"{listing(twice)} already has a multivariate constraint. Merge the measurements "
                "with combine, and constrain once."
            )
        nuisances = self.contents.nuisances
        if nuisances is None and any(
            isinstance(p.constraint, Normal | Poisson) and not (p.per_bin or p.fixed)
            for p in model.parameters
            if p.name not in names
        ):
            warnings.warn(
                "This covariance no longer knows its nuisance parameters, so they are taken to "
                "differ from the model's. If some are the same, use the joint covariance or a "
                "result saved as .json. If none is, use Covariance(cov.matrix, cov.values, "
                "cov.names).",
                stacklevel=2,
            )
        own = {self.in_model(name) for name in (nuisances or frozenset()) - self.separate}
        if twice := sorted(own & model.profiled):
            raise InputError(
                f"This constraint and an earlier one each contain {listing(twice)}, whose "
                "uncertainty would wrongly average down. Merge the measurements with combine, and "
                f"constrain once. If they are different things, list them in {_SEPARATE}."
            )
        return frozenset(own - set(map(self.in_model, kept)))

    def _require_same_priors(self, common: Sequence[str]) -> None:
        """The fit's covariance can replace only a constraint that it contains."""
        priors = self.joint.priors if self.joint else None
        if priors is None and self.given is not self.request.measurement:
            return
        rows = zip(priors.names, priors.centres, priors.widths, strict=True) if priors else ()
        theirs = {name: (centre, width) for name, centre, width in rows}
        for name in common:
            own = _centre_and_width(self.constraints[self.in_model(name)])
            if own is None or name in self.shared:
                continue
            if not np.allclose(theirs.get(name, np.nan), own, rtol=0, atol=_SAME * own[1]):
                found = "{:.7g} ± {:.7g}".format(*theirs[name]) if name in theirs else "not known"
                raise InputError(
                    f"The prior of '{name}' is {own[0]:.7g} ± {own[1]:.7g} in the model, but "
                    f"{found} in the constraint's fit. List it in shared (--shared) to replace the "
                    f"model's, or in {_SEPARATE} if they are different things."
                )

    def _with_nuisances(self, common: Sequence[str]) -> Covariance:
        """The covariance as given, regularised or not, with rows for these nuisance parameters."""
        assert isinstance(self.given, Covariance)
        if self.joint is None or not common:
            return self.given
        full, count = self.joint.full.select([*self.given.names, *common]), len(self.given)
        matrix = full.matrix.copy()
        matrix[:count, :count] = self.given.matrix
        return full.with_matrix(matrix)

    def _centred(self, covariance: Covariance, names: Sequence[str]) -> Covariance:
        """The covariance under the model's names, with values, and with nothing else it carried."""
        covariance.require_errors("a constraint")
        if covariance.values is not None:
            centre, bounds = covariance.require_constraint(), covariance.bounds
            return Covariance(
                covariance.matrix, covariance.values, names, centre=centre, bounds=bounds
            )
        priors = {name: _centre_and_width(self.constraints[name]) for name in names}
        if free := [name for name, prior in priors.items() if prior is None]:
            raise InputError(
                f"This covariance came without central values, and the model has no constraint on "
                f"{listing(free)} to take a centre from. Give `values` when making or loading it."
            )
        centres = {name: prior[0] for name, prior in priors.items() if prior}
        return Covariance(covariance.matrix, centres, names, bounds=covariance.bounds)

    def _surrogate(self, measured: Sequence[str]) -> Surrogate:
        """The surrogate under the model's names. Its other parameters will join the model."""
        assert isinstance(self.given, Surrogate)
        names = {name: self.in_model(name) for name in self.given.names}
        for name in set(names).difference(measured):
            while names[name] in self.constraints:
                names[name] += "'"
        return self.given.rename(names)


def _centre_and_width(constraint: Constraint | None) -> tuple[float, float] | None:
    if isinstance(constraint, Poisson):
        return constraint.datum / constraint.scale, constraint.scale**-0.5
    return constraint if isinstance(constraint, Normal) else None
