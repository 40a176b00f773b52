"""The tables of a HEPData submission, by name: in a folder, an archive or a single file."""

import io
import os
import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from profilecov.errors import InputError, ProfileCovError, naming
from profilecov.formats.fields import entry
from profilecov.formats.hepdata import table_forms
from profilecov.formats.tables.table import Table
from profilecov.formats.text import check_size, decode, parse_json, read_bytes, read_limited
from profilecov.gaussian.names import matching

INDEX = "submission.yaml"

Files: TypeAlias = Mapping[str, Callable[[], bytes]]

_SUFFIXES = (".yaml", ".yml", ".json", ".csv")


class Submission:
    """Tables that are parsed only when asked for."""

    def __init__(self) -> None:
        self._descriptions: dict[str, str] = {}
        self._readers: dict[str, Callable[[], Table]] = {}
        self._aliases: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        """The name of each table."""
        return list(self._readers)

    def add(self, name: str, description: str, reader: Callable[[], Table], file: str = "") -> None:
        """Register a table, which its file's name finds too."""
        if name in self._readers:
            raise InputError(f"has two tables named '{name}'. Rename one.")
        self._readers[name], self._descriptions[name] = cache(reader), description
        for alias in (name, name.removeprefix("Table"), file, Path(file).stem):
            self._aliases.setdefault(_loosely(alias), name)

    def find(self, pattern: str) -> list[str]:
        """The names of the tables that a name or pattern stands for."""
        if self.names == [""]:
            raise InputError("holds a single table with no name. Leave out `table`.")
        if pattern not in self._readers and pattern and _loosely(pattern) in self._aliases:
            return [self._aliases[_loosely(pattern)]]
        return [self.names[index] for index in matching(pattern, self.names, "table")]

    def description(self, name: str) -> str:
        """What the index says of a table or, without that, what the table says of itself."""
        with suppress(InputError):  # A broken table matters only once it is chosen.
            found = self._descriptions[name] or self.table(name).text.strip()
            return found or self.table(name).columns[0].name
        return ""

    def table(self, name: str) -> Table:
        """The table of an exact name."""
        return self._readers[name]()


def _loosely(name: str) -> str:
    return re.sub(r"[\s_#]", "", name.lower())


def files_in(folder: str) -> Files:
    """The files of a folder, unread."""
    try:
        names = sorted(os.listdir(folder or "."))
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from error
    return {name: partial(read_bytes, os.path.join(folder or ".", name)) for name in names}


def files_of_archive(content: bytes) -> Files:
    """The files of a zip or tar archive. Nothing is written to disk."""
    members = _unpacking(partial(_members, content))
    if "[Content_Types].xml" in members or "mimetype" in members:
        raise InputError("is a spreadsheet or an office document. Export the sheet as CSV.")
    visible = {
        PurePosixPath(name): read
        for name, read in members.items()
        if not re.search(r"(^|/)(\.[^/]|__MACOSX)", name)
    }
    tables = [path for path in visible if path.suffix in _SUFFIXES]
    folders = {p.parent for p in tables if p.name == INDEX} or {p.parent for p in tables}
    if len(folders) > 1:
        raise InputError("has tables in several folders. Unpack it, and load one of them.")
    return {p.name: partial(_unpacking, read) for p, read in visible.items() if p.parent in folders}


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


def yaml_documents(text: str) -> list[Any]:
    """The documents that are not empty. Other files do without importing YAML."""
    from profilecov.formats.hepdata.yaml_documents import parse_yaml

    return [document for document in parse_yaml(text) if document]


def from_files(files: Files) -> Submission:
    """A folder or an archive, with or without a submission.yaml."""
    if INDEX in files:
        with naming(INDEX):
            return from_documents(yaml_documents(decode(files[INDEX]())), files)
    submission = Submission()
    names = [name for name in files if name.endswith(_SUFFIXES) and not name.startswith(".")]
    stems = Counter(Path(name).stem for name in names)
    for name in names:
        title = Path(name).stem if stems[Path(name).stem] == 1 else name
        submission.add(title, "", partial(_from_file, files, name, ""), name)
    if not names:
        raise InputError("holds no HEPData tables: no YAML, JSON or CSV files.")
    return submission


def from_documents(documents: list[Any], files: Files) -> Submission:
    """A YAML file: one table, a whole submission, or an index of the `files` beside it."""
    submission = Submission()
    for number, document in enumerate(documents, 1):
        keys = document.keys() if isinstance(document, dict) else set()
        is_inline = keys & {"dependent_variables", "independent_variables"}
        if is_inline or "data_file" in keys:
            name = entry(document, "name", str, "" if len(documents) == 1 else f"Table {number}")
            description = entry(document, "description", str, "")
            text, file = f"{name} {description}", entry(document, "data_file", str, "")
            inline = partial(table_forms.from_yaml, document, text)
            reader = inline if is_inline else partial(_from_file, files, file, text)
            submission.add(name, description, reader, file)
    if not submission.names:
        raise InputError("holds no HEPData table: there is no 'dependent_variables' in it.")
    return submission


def single(name: str, table: Table) -> Submission:
    """A download of one table."""
    submission = Submission()
    submission.add(name, "", lambda: table)
    return submission


def _from_file(files: Files, file: str, about: str) -> Table:
    if file not in files:
        raise InputError(f"its data file '{file}' is missing from the submission.")
    content = files[file]()
    text = decode(content)
    if table_forms.is_csv_download(text):
        return table_forms.from_csv(text)[1]
    if "dependent_variables" not in text and '"headers"' not in text:
        raise InputError("is not a HEPData table. Load the file by its own path.")
    documents = [parse_json(content)] if re.match(r'\s*{\s*"', text) else yaml_documents(text)
    if len(documents) != 1:
        raise InputError(f"'{file}' must hold one table, not {len(documents)} documents.")
    if table_forms.is_json_download(documents[0]):
        return table_forms.from_json(documents[0])[1]
    return table_forms.from_yaml(documents[0], about)
