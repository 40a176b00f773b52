"""The tables of a HEPData submission, by name: in a folder, an archive or a single file."""

import io
import os
import re
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from profilecov.errors import InputError, ProfileCovError, naming
from profilecov.formats.fields import entry
from profilecov.formats.hepdata import table as hepdata_table
from profilecov.formats.hepdata.table import HepTable
from profilecov.formats.hepdata.yaml_documents import parse_yaml
from profilecov.formats.plain.cells import split_rows
from profilecov.formats.text import check_size, decode, parse_json, read_bytes, read_limited
from profilecov.gaussian.names import matching

INDEX = "submission.yaml"

Files: TypeAlias = Mapping[str, Callable[[], bytes]]

_SUFFIXES = (".yaml", ".yml", ".json", ".csv")


class Submission:
    """Tables that are parsed only when asked for."""

    def __init__(self) -> None:
        self._readers: dict[str, Callable[[], HepTable]] = {}
        self._aliases: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        """The name of each table."""
        return list(self._readers)

    def add(self, name: str, reader: Callable[[], HepTable], file_name: str = "") -> None:
        """Register a table, which its file's name finds too."""
        if name in self._readers:
            raise InputError(f"has two tables named '{name}'. Rename one.")
        self._readers[name] = cache(reader)
        for alias in (name, name.removeprefix("Table"), file_name, Path(file_name).stem):
            self._aliases.setdefault(_loosely(alias), name)

    def find(self, pattern: str) -> list[str]:
        """The names of the tables that a name or pattern stands for."""
        if pattern not in self._readers and pattern and _loosely(pattern) in self._aliases:
            return [self._aliases[_loosely(pattern)]]
        return [self.names[index] for index in matching(pattern, self.names, "table")]

    def __getitem__(self, name: str) -> HepTable:
        return self._readers[name]()


def _loosely(name: str) -> str:
    return re.sub(r"[\s_]", "", name.lower())


def from_folder(folder: str) -> Submission:
    """A folder, with or without a submission.yaml."""
    return _from_files(files_in(folder))


def files_in(folder: str) -> Files:
    """The files of a folder, unread."""
    try:
        names = sorted(os.listdir(folder or "."))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from error
    return {name: partial(read_bytes, os.path.join(folder or ".", name)) for name in names}


def from_archive(content: bytes) -> Submission:
    """A zip or tar archive. Nothing is written to disk."""
    members = _unpacking(partial(_members, content))
    if "[Content_Types].xml" in members or "mimetype" in members:
        raise InputError("is a spreadsheet or an office document. Export the sheet as CSV.")
    visible = [
        PurePosixPath(name) for name in members if not re.search(r"(^|/)(\.[^/]|__MACOSX)", name)
    ]
    tables = [path for path in visible if path.suffix in _SUFFIXES]
    folders = {p.parent for p in tables if p.name == INDEX} or {p.parent for p in tables}
    if len(folders) > 1:
        raise InputError("has tables in several folders. Unpack it, and load one of them.")
    by_path = {PurePosixPath(name): read for name, read in members.items()}
    return _from_files(
        {
            path.name: partial(_unpacking, by_path[path])
            for path in visible
            if path.parent in folders
        }
    )


def _unpacking(step: Callable[[], Any]) -> Any:
    try:
        return step()
    except ProfileCovError:
        raise
    except Exception as error:  # Each decompressor has errors of its own, with no common base.
        raise InputError(f"the archive cannot be unpacked: {error}.") from error


def _members(content: bytes) -> Files:
    def read(opener: Callable[[Any], Any], member: Any) -> bytes:
        with opener(member) as stream:
            return read_limited(stream, "expands to")

    if content.startswith(b"PK"):
        zipped = zipfile.ZipFile(io.BytesIO(content))
        check_size(sum(info.file_size for info in zipped.infolist()), "expands to")
        return {info.filename: partial(read, zipped.open, info) for info in zipped.infolist()}
    tar = tarfile.TarFile(fileobj=io.BytesIO(content))
    check_size(sum(info.size for info in tar), "expands to")
    return {info.name: partial(read, tar.extractfile, info) for info in tar if info.isfile()}


def _from_files(files: Files) -> Submission:
    if INDEX in files:
        with naming(INDEX):
            return from_documents(parse_yaml(decode(files[INDEX]())), lambda: files)
    submission = Submission()
    names = [name for name in files if name.endswith(_SUFFIXES) and not name.startswith(".")]
    stems = [Path(name).stem for name in names]
    for name, stem in zip(names, stems, strict=True):
        title = stem if stems.count(stem) == 1 else name
        submission.add(title, partial(_from_file, lambda: files, name, title, ""), name)
    if not names:
        raise InputError("holds no HEPData tables: no YAML, JSON or CSV files.")
    return submission


def from_documents(documents: list[Any], files: Callable[[], Files]) -> Submission:
    """A YAML file: one table, a whole submission, or an index of the `files` beside it."""
    submission = Submission()
    for number, document in enumerate(documents, 1):
        if not isinstance(document, dict):
            continue
        is_inline = "dependent_variables" in document or "independent_variables" in document
        if is_inline or "data_file" in document:
            name = entry(document, "name", str, "" if len(documents) == 1 else f"Table {number}")
            description = entry(document, "description", str, "")
            if is_inline:
                submission.add(name, partial(hepdata_table.from_yaml, document, name, description))
            else:
                file_name = entry(document, "data_file", str)
                reader = partial(_from_file, files, file_name, name, description)
                submission.add(name, reader, file_name)
    if not submission.names:
        raise InputError("holds no HEPData table: there is no 'dependent_variables' in it.")
    return submission


def single(table: HepTable) -> Submission:
    """A download of one table."""
    submission = Submission()
    submission.add(table.name, lambda: table)
    return submission


def _from_file(files: Callable[[], Files], file_name: str, name: str, description: str) -> HepTable:
    if file_name not in files():
        raise InputError(f"its data file '{file_name}' is missing from the submission.")
    content = files()[file_name]()
    if file_name.endswith(".csv"):
        rows = split_rows(decode(content))
        if not hepdata_table.is_csv_download(rows):
            raise InputError("is not a HEPData table. Load the file by its own path.")
        return hepdata_table.from_csv(rows)
    if file_name.endswith(".json"):
        documents = [parse_json(content)]
        if hepdata_table.is_json_download(documents[0]):
            return hepdata_table.from_json(documents[0])
    else:
        documents = [document for document in parse_yaml(decode(content)) if document]
    if len(documents) != 1:
        raise InputError(f"'{file_name}' must hold one table, not {len(documents)} documents.")
    return hepdata_table.from_yaml(documents[0], name, description)
