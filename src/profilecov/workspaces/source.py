"""A model as it was read: its description, and what is known of where it came from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from profilecov.errors import InputError
from profilecov.files import Json
from profilecov.histfactory.description import Description
from profilecov.workspaces.documents import is_hs3, no_garbage_collection
from profilecov.workspaces.pyhf_json.describing import describe
from profilecov.workspaces.pyhf_json.patching import Specification, apply_patches, specify
from profilecov.workspaces.pyhf_json.samples import Background


class Conflict(NamedTuple):
    """A setting on which combined workspaces disagree. The option of that name settles it."""

    parameter: str
    option: str
    message: str


@dataclass(frozen=True, eq=False)
class Builder:
    """Builds the `pyhf.Model` of a specification, when it is called."""

    specification: Specification
    poi: str | None

    def __call__(self) -> Any:
        import pyhf

        spec = {"channels": self.specification.channels, "parameters": self.specification.settings}
        with no_garbage_collection():
            return pyhf.Model(spec, poi_name=self.poi, validate=False)


@dataclass(frozen=True, eq=False)
class Source:
    """A described model.

    Attributes
    ----------
    twin
        The same likelihood in pyhf, if pyhf can express it: its specification, or a function that
        gives its model.
    stated
        By modifier, the keys of the settings that a pyhf workspace gives itself. All else are
        defaults, which yield to another workspace's. None if every setting counts as given.
    """

    description: Description
    label: str | None
    twin: Specification | Callable[[], Any] | None
    stated: Mapping[str, Iterable[str]] | None = None
    conflicts: Sequence[Conflict] = ()

    def pyhf_model(self) -> Callable[[], Any] | None:
        """A function that gives the twin's `pyhf.Model`, if there is one."""
        if not isinstance(self.twin, Specification):
            return self.twin
        poi = self.twin.poi
        is_scalar = "[" not in poi and any(p.name == poi for p in self.description.parameters)
        return Builder(self.twin, poi if is_scalar else None)

    def with_twin(self, specification: Specification) -> "Source":
        """This source with a new twin, and with its parameters in the twin's order."""
        own = {parameter.name: parameter for parameter in self.description.parameters}
        try:
            order = [p.name for p in describe(specification, observed=False).parameters]
        except InputError:
            order = []
        if own.keys() != set(order):
            return replace(self, twin=None)
        description = replace(self.description, parameters=[own[name] for name in order])
        return replace(self, description=description, twin=specification)


def read_source(
    workspace: Json,
    label: str | None,
    measurement: str | None,
    patches: Sequence[Any],
    *,
    observed: bool,
    background: Background | None = None,
) -> Source:
    """One measurement of a patched workspace. Its observations are needed only if `observed`."""
    if is_hs3(workspace):
        from profilecov.workspaces.hs3.analysis import describe_hs3

        description = describe_hs3(apply_patches(workspace, patches), measurement)
        return Source(description, label, None)
    specification = specify(workspace, measurement, patches)
    stated = {setting["name"]: tuple(setting) for setting in specification.settings}
    description = describe(specification, background, observed=observed)
    return Source(description, label, specification, stated)
