"""Recognising the files that we wrote, and giving back what was saved.

Each `from_` function returns None for anybody else's file.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from profilecov.arrays import Array
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import InputError, naming
from profilecov.files import converted
from profilecov.formats.fields import entry
from profilecov.formats.own import csv_file, hepdata_file, version_1, version_2
from profilecov.formats.own.documents import FORMAT, VERSION, SavedCovariance, SavedJoint
from profilecov.provenance.record import identified
from profilecov.surrogates.result import Surrogate


@dataclass(frozen=True, eq=False)
class Saved:
    """One of our files, in the form that its JSON would have."""

    document: dict[str, Any]

    @property
    def is_correlation(self) -> bool:
        """Whether it holds a correlation matrix whose errors are unknown."""
        return entry(self.document, "is_correlation", bool, False)

    def choose(
        self, joint: bool | None = False, surrogate: bool = False
    ) -> Covariance | JointCovariance | Surrogate:
        """The part that `load` is asked for, or else the only one there is."""
        document = (
            self.document if self._version() == VERSION else version_2.migrated(self.document)
        )
        has = {key for key in ("covariance", "joint", "surrogate") if document.get(key) is not None}
        is_version_1 = self._version() == 1
        if "result" in document:
            raise InputError(
                f"holds the figures of a {document['result']}, not a covariance. Read them with "
                "json.load."
            )
        if joint and surrogate:
            raise InputError("Ask for `joint` or for `surrogate`, one at a time.")
        if joint and "joint" not in has:
            raise InputError(
                "holds no nuisance parameters. A joint covariance comes from a run saved as "
                ".json, or from a table of labelled errors."
            )
        if surrogate and "surrogate" not in has:
            raise InputError(
                "holds no surrogate. One is in a run saved as .json, .zip or .yaml, if the run "
                "built it."
            )
        if surrogate or has == {"surrogate"}:
            return Surrogate.from_document(document["surrogate"])
        whole = None
        if "joint" in has:
            with naming("'joint'"):
                whole = converted(document["joint"], SavedJoint).restored()
                whole = version_1.migrated_joint(whole, document) if is_version_1 else whole
        if whole is not None and (joint is None or joint or "covariance" not in has):
            return whole
        covariance = converted(document, SavedCovariance).restored()
        if whole is not None:
            if is_version_1:
                return version_1.migrated_covariance(covariance, whole)
            is_full = len(covariance) > len(whole.names)
            origin = (whole.full if is_full else whole.profiled).origin.checked(covariance.check)
            return covariance._changed(origin=origin)._with_joint(whole)
        has_identity = covariance.values is None or (not is_version_1 and "origin" in document)
        return covariance if has_identity else identified(covariance)

    def _version(self) -> int:
        if self.document.get("format") != FORMAT:
            return VERSION
        version = entry(self.document, "version", int)
        if not 1 <= version <= VERSION:
            raise InputError(
                f"has format version {version}, but this profilecov reads versions 1 to "
                f"{VERSION}. Upgrade profilecov."
            )
        return version


def from_json(document: Any) -> Saved | None:
    """Parsed JSON that is ours, or has our keys without the header."""
    if isinstance(document, dict) and (
        document.get("format") == FORMAT or "covariance" in document
    ):
        return Saved(document)
    return None


def from_text(text: str) -> Saved | None:
    """Our CSV, or our HEPData submission in one YAML file."""
    document = csv_file.from_csv(text) or hepdata_file.from_single_file(text)
    return Saved(document) if document else None


def from_files(files: Mapping[str, Callable[[], bytes]]) -> Saved | None:
    """Our HEPData submission, as the unread files of an archive or a folder."""
    document = hepdata_file.from_files(files)
    return Saved(document) if document else None


def with_values(covariance: Covariance, values: Array | None, scale: Array) -> Covariance:
    """A saved matrix that had no values, times `scale` on both sides, with its report kept."""
    errors_known = covariance.errors_known or values is not None or bool((scale != 1).any())
    completed = covariance._scaled(scale, values=values, errors_known=errors_known)
    return completed if values is None else identified(completed)
