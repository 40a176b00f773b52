"""The named objects of an HS3 file, and the choice of an analysis among them."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from profilecov.errors import InputError, listing, naming, suggestion
from profilecov.files import Json
from profilecov.workspaces.hs3.schema import SECTIONS, validated


class Document:
    """An HS3 file. An object is checked when it is asked for, so unused ones may be anything."""

    def __init__(self, content: Any) -> None:
        self.content = validated(content, "file")
        self.sections: dict[str, dict[str, Json]] = {what: {} for what in SECTIONS.values()}
        for key, what in SECTIONS.items():
            for entry in self.content.get(key, ()):
                first = self.sections[what].setdefault(entry["name"], entry)
                if first is not entry and first != entry:
                    raise InputError(
                        f"The {what} '{entry['name']}' is listed twice. Remove or rename one."
                    )

    def get(self, what: str, name: str, types: Sequence[str] = ()) -> Json:
        """The checked object of a section. If the section has types, it must have one of these."""
        entries = self.sections[what]
        if name not in entries:
            raise InputError(f"The file has no {what} '{name}'. {suggestion(name, entries)}")
        kind = entries[name].get("type") if types else what
        if types and kind not in types:
            raise InputError(
                f"The {what} '{name}' is of type {kind!r:.80}, which is not supported here. "
                f"Only {listing(types)} can be read."
            )
        with naming(f"{what.capitalize()} '{name}'"):
            return validated(entries[name], str(kind))

    def splits_formulas(self) -> bool:
        """Whether the writer may be a ROOT that cuts formula factors apart, as from 6.36 on."""
        written = re.search(r"'version': '6\.(\d\d)", repr(self.content.get("metadata")))
        return written is None or int(written[1]) >= 35

    @cached_property
    def implies_constraints(self) -> bool:
        """Whether a modifier that names no constraint has the usual one, as before version 0.3."""
        version = re.search(r"'hs3_version': '?(\d+)\.(\d+)", repr(self.content.get("metadata")))
        return version is None or (int(version[1]), int(version[2])) < (0, 3)

    def analysis(self, name: str | None) -> Json:
        """The named analysis, or by default the one on observed data."""
        analyses = {key: self.get("analysis", key) for key in self.sections["analysis"]} or {
            key: {"name": key, "likelihood": key} for key in self.sections["likelihood"]
        }
        if not analyses:
            kinds = {
                str(entry.get("type")): None
                for what in ("data set", "distribution")
                for entry in self.sections[what].values()
            }
            raise InputError(
                "This HS3 file has no analysis or likelihood, so nothing says what to fit to which "
                f"data. It holds {listing(kinds) or 'nothing'}; what can be read is a "
                "'histfactory_dist' with 'binned' data."
            )
        if name is None:
            return self._observed(list(analyses.values()))
        if name not in analyses:
            raise InputError(f"No analysis is named '{name}'. {suggestion(name, analyses)}")
        return analyses[name]

    def is_asimov(self, analysis: Json) -> bool:
        """Whether an analysis is on Asimov data, which only its names can tell."""
        return self._mentions(analysis, "asimov")

    def _mentions(self, analysis: Json, pattern: str) -> bool:
        data = self.get("likelihood", analysis["likelihood"])["data"]
        names = (analysis["name"], analysis["likelihood"], *data)
        return any(re.search(pattern, name, re.IGNORECASE) for name in names)

    def _observed(self, analyses: list[Json]) -> Json:
        real = [analysis for analysis in analyses if not self.is_asimov(analysis)]
        pattern = "obs_?data|data_?obs|observed|combdata"
        observed = [analysis for analysis in real if self._mentions(analysis, pattern)] or real
        if len({analysis["likelihood"] for analysis in observed}) == 1:
            return observed[0]
        problem = "More than one analysis may be" if observed else "No analysis is"
        raise InputError(
            f"{problem} on observed data. Choose one with measurement (--measurement): "
            f"{listing(analysis['name'] for analysis in observed or analyses)}."
        )
