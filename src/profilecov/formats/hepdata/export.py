"""A result as a HEPData submission that is ready to upload, with every digit kept."""

import io
import zipfile
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from profilecov.arrays import Array
from profilecov.covariances.breakdown import Groups
from profilecov.covariances.covariance import Covariance, JointCovariance
from profilecov.errors import InputError
from profilecov.files import to_json
from profilecov.formats.hepdata.export_tables import ExportedTable, Publication, lines
from profilecov.formats.own import hepdata_file
from profilecov.formats.own.documents import FORMAT, covariance_document, whole_document
from profilecov.formats.own.hepdata_file import INDEX, STATE_FILE, SURROGATE_FILE
from profilecov.formats.presentation import Presentation
from profilecov.results import HEADER, headed, json_file
from profilecov.surrogates.result import Surrogate

_COMMENT = "A measurement with its covariance, written by profilecov."
_RESOURCES = {
    STATE_FILE: "The values and the covariance with every digit, as profilecov.load reads them.",
    SURROGATE_FILE: (
        "The profile likelihood of the measured quantities, for fits where the covariance is not "
        "enough. Read it with profilecov.load."
    ),
}


@dataclass(frozen=True, eq=False)
class Export:
    """What is to be published, before scaling."""

    covariance: Covariance
    joint: JointCovariance | None
    surrogate: Surrogate | None
    groups: Groups | None
    shown: Presentation

    def to_zip(self) -> bytes:
        """The submission as an archive."""
        tables = self._tables(f"the resource {STATE_FILE}")
        files = {hepdata_file.file_name(table.name): table.data for table in tables}
        index = [
            self._about(table) + lines({"data_file": name})
            for table, name in zip(tables, files, strict=True)
        ]
        files[STATE_FILE] = to_json(self._state(tables, list(files.values())))
        if self.surrogate is not None:
            surrogate = self._scaled_surrogate()
            files[SURROGATE_FILE] = json_file(surrogate, whole_document(surrogate))
        resources = [
            {"location": name, "description": text}
            for name, text in _RESOURCES.items()
            if name in files
        ]
        head = {"comment": self._comment, "additional_resources": resources}
        files[INDEX] = "---\n".join([lines(head), *index])
        content = io.BytesIO()
        # Digits hardly compress, so a higher level would only cost time.
        with zipfile.ZipFile(content, "w") as archive:
            for name, text in files.items():
                # An entry made by name would carry the time, and no two saves would be alike.
                entry = zipfile.ZipInfo(name)
                entry.external_attr = 0o644 << 16
                archive.writestr(entry, text, zipfile.ZIP_DEFLATED, compresslevel=1)
        return content.getvalue()

    def to_single_file(self) -> str:
        """The submission as one YAML file. It can have no resources, so its head holds them."""
        tables = self._tables(f"the JSON under '{FORMAT}' at the head of the submitted file")
        texts = [self._about(table) + table.data for table in tables]
        state = self._state(tables, texts)
        if self.surrogate is not None:
            state["surrogate"] = self._scaled_surrogate().to_document()
        indented = to_json(state).replace("\n", "\n  ")
        head = lines({"comment": self._comment})
        return "---\n".join([f"{head}{FORMAT}: |\n  {indented}\n", *texts])

    @property
    def _comment(self) -> str:
        return headed(self.shown.comment or _COMMENT, self.covariance)

    @cached_property
    def _factors(self) -> Array:
        factors = self.shown.factors(self.covariance.names)
        if not self.covariance.errors_known and (factors != 1).any():
            raise InputError("A correlation matrix has no units. Leave out 'scale'.")
        return factors

    @cached_property
    def _published(self) -> Covariance:
        is_scaled = (self._factors != 1).any()
        return self.covariance._scaled(self._factors) if is_scaled else self.covariance

    def _scaled_surrogate(self) -> Surrogate:
        assert self.surrogate is not None
        factor = dict(zip(self.covariance.names, self._factors, strict=True))
        return self.surrogate.scaled(np.array([factor[name] for name in self.surrogate.names]))

    def _tables(self, place: str) -> list[ExportedTable]:
        errors = {name: sizes * self._factors for name, sizes in self._errors().items()}
        parameters = self.joint.nuisance_names if self.joint is not None else ()
        self.shown.check(self.covariance.names, [*errors, *parameters])
        elsewhere = f"The matrix is too large for a table: it is 'covariance' in {place}."
        return Publication(self._published, errors, self.shown, elsewhere).tables()

    def _errors(self) -> dict[str, Array]:
        """The breakdown where the sources are known, and what regularising added."""
        covariance, joint = self.covariance, self.joint
        groups = self.groups if self.groups is not None else self.shown.groups
        has_joint = joint is not None and joint.names == covariance.names
        if groups is not None and not has_joint:
            raise InputError("`groups` needs nuisance parameters, which this result does not have.")
        if joint is None or not has_joint or (groups is None and not _has_sources(joint)):
            return {"total": covariance.errors}
        parts = joint.breakdown(groups)
        errors = {name: sizes for name, sizes in parts.errors.items() if name not in parts.in_stat}
        # Any excess over the fit is regularisation, even where `+` has dropped the report.
        if (added := joint._excess_of(covariance)) is not None:
            label = "regularisation (added)" if "regularisation" in errors else "regularisation"
            errors[label] = np.sqrt(np.maximum(np.diag(added), 0.0))
        return errors

    def _about(self, table: ExportedTable) -> str:
        keywords = dict(self.shown.keywords) or {"phrases": [table.name]}
        listed = [{"name": name, "values": values} for name, values in keywords.items()]
        description = headed(table.description, self.covariance)
        return lines({"name": table.name, "description": description, "keywords": listed})

    def _state(self, tables: list[ExportedTable], texts: list[str]) -> dict[str, Any]:
        sums = {
            table.name: hepdata_file.checksums(text, table.numbers)
            for table, text in zip(tables, texts, strict=True)
        }
        return HEADER | covariance_document(self._published) | {"tables": sums}


def _has_sources(joint: JointCovariance) -> bool:
    return joint.priors is not None and joint.sources_known
