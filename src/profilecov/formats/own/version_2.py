"""Documents of format version 2, whose records of origin held their marks inside identifiers."""

import json
from contextlib import suppress
from typing import Any

from profilecov.formats.fields import entry, texts

_PRIOR = "prior "


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """The document with the records of origin that version 3 has."""
    document = dict(document)
    if document.get("origin") is not None:
        document["origin"] = _origin(entry(document, "origin", dict))
    if document.get("joint") is not None:
        stat = dict(entry(entry(document, "joint", dict), "stat", dict))
        origin = _origin(entry(stat, "origin", dict, {}))
        stat.pop("origin", None)
        derived = entry(document["joint"], "inherited", dict, {})
        # What a surrogate in the fit had profiled was not recorded.
        origin["has_unnamed"] |= any(name.endswith(" (straightened)") for name in derived)
        document["joint"] = document["joint"] | {"stat": stat, "origin": origin}
    if document.get("surrogate") is not None:
        saved = entry(document, "surrogate", dict)
        nuisances = set(texts(saved, "nuisances"))
        own = nuisances.intersection(texts(saved, "names"))
        # Which of its own parameters had a prior is known, but not what that prior was.
        known = {"nuisances": own, "priors": None} if own else {}
        origin = _origin({"data_ids": entry(saved, "data_ids", list)})
        document["surrogate"] = saved | {"origin": origin | known | {"profiled": nuisances - own}}
    return document


def _origin(old: dict[str, Any]) -> dict[str, Any]:
    marked = texts(old, "data_ids") if old else ()
    inputs = []
    for mark in marked:
        with suppress(TypeError, ValueError):
            ids, names = json.loads(mark.partition(_PRIOR)[2])
            # Typed numbers are counted, as in 1f3a-0. What a fit had profiled was not recorded.
            is_fit = not all("-" in each for each in ids)
            inputs.append({"names": names, "data_ids": ids, "has_unnamed": is_fit})
    has_nuisances = entry(old, "had_nuisances", bool, False)
    return {
        "data_ids": [each for each in marked if not each.startswith(_PRIOR)],
        "per_bin": entry(old, "per_bin", list, []),
        "has_unnamed": has_nuisances,
        "inputs": inputs,
        "qualifiers": entry(old, "qualifiers", dict, {}),
        "is_statistical": False if has_nuisances else None,
    }
