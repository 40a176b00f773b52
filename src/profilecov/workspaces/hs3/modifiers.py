"""A modifier's parameter, constraint and interpolation, in any version's spelling."""

from typing import Any

from profilecov.errors import InputError, listing
from profilecov.formats.text import Json
from profilecov.workspaces.hs3.schema import KINDS

# By the type, the function within ±1 and that beyond: ROOT's code, or for a histosys pyhf's.
_SCHEMES: dict[str, dict[tuple[str, str, str | None], Any]] = {
    "normsys": {
        ("add", "poly1", None): 0,
        ("mult", "exp", None): 1,
        ("add", "poly2", "poly1"): 2,
        ("mult", "poly6", "exp"): 4,
    },
    "histosys": {("add", "poly1", None): "code0", ("add", "poly6", "poly1"): "code4p"},
}


def interpolation(modifier: Json, default: Json | None) -> Any:
    """The code of a normsys or histosys, which may be its channel's `default`."""
    given, known = modifier.get("interpolation", default), _SCHEMES[modifier["type"]]
    if not isinstance(given, dict):
        # The ROOT versions that write numbers ignore those of a histosys. Their code 5 is 4.
        return "code4p" if modifier["type"] == "histosys" else min(4 if given is None else given, 4)
    within, beyond = given["in"], given["out"]
    scheme = given["type"], within, None if beyond == within else beyond
    if scheme not in known:
        raise InputError(
            f"The {modifier['type']} '{modifier.get('name')}' has the interpolation {scheme}, "
            f"which is not supported. Its type, in and out can be {', '.join(map(str, known))}."
        )
    return known[scheme]


def kind(entry: Json) -> str | None:
    """The kind of constraint that is asked for: "Gauss", "Poisson" or "Const"."""
    given = entry.get("constraint_type", entry.get("constraint"))
    return "Gauss" if given == "Gaussian" else given if given in KINDS else None


def parameter(modifier: Json) -> str | None:
    """The one parameter of a normfactor, normsys or histosys, if the modifier names it."""
    listed = modifier.get("parameters") or [modifier.get("parameter")]
    if len(listed) > 1:
        raise InputError(f"A {modifier['type']} has the parameters {listing(listed)}. Give it one.")
    return listed[0]


def named_constraints(modifier: Json) -> list[str | None] | None:
    """The distribution that constrains each of its parameters, if the modifier lists them."""
    if "constraints" in modifier:
        return modifier["constraints"]
    if "constraint_name" in modifier:
        return [modifier["constraint_name"]]
    return None if modifier.get("constraint", KINDS[0]) in KINDS else [modifier["constraint"]]
