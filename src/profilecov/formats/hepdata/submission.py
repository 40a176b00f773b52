"""The tables of a HEPData submission, by name: in a folder, an archive or a single file."""

import io
import os
import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeAlias

from profilecov.errors import InputError, ProfileCovError, naming
from profilecov.files import check_size, decode, parse_json, read_bytes, read_limited
from profilecov.formats.fields import entry
from profilecov.formats.hepdata import table_forms
from profilecov.formats.tables.table import DataTable
from profilecov.names import matching
from profilecov.provenance.record import digest

INDEX = "submission.yaml"

Files: TypeAlias = Mapping[str, Callable[[], bytes]]

_SUFFIXES = (".yaml", ".yml", ".json", ".csv")


class Listed(NamedTuple):
    """A table that is yet to be parsed."""

    name: str
    read: Callable[[], DataTable]
    content: Callable[[], bytes]
    description: str = ""
    file: str = ""


class Submission:
    """Tables that are parsed only when asked for."""

    def __init__(self, tables: Sequence[Listed], *, is_one_record: bool = True) -> None:
        self._is_one_record = is_one_record
        self.names = [table.name for table in tables]
        if repeated := [name for name, times in Counter(self.names).items() if times > 1]:
            raise InputError(f"has two tables named '{repeated[0]}'. Rename one.")
        self._listed = {table.name: table for table in tables}
        self.table = cache(lambda name: self._listed[name].read())

    @cached_property
    def identifier(self) -> str:
        """A digest of all that it holds; empty for files that merely lie in one folder."""
        contents = []
        for table in self._listed.values() if self._is_one_record else ():
            with suppress(InputError):  # A missing file matters only once it is chosen.
                contents.append(digest(table.content()).encode())
        return digest(*contents) if contents else ""

    def find(self, pattern: str) -> list[str]:
        """The tables that a pattern stands for, or the one with that name, number or file."""
        if self.names == [""]:
            raise InputError("holds a single table with no name. Leave out `table`.")
        for name, *_, file in self._listed.values() if pattern not in self.names else ():
            aliases = (name, name.removeprefix("Table"), file, Path(file).stem)
            if pattern and _loosely(pattern) in map(_loosely, aliases):
                return [name]
        return [self.names[index] for index in matching(pattern, self.names, "table")]

    def description(self, name: str) -> str:
        """What the index says of a table or, without that, what the table says of itself."""
        with suppress(InputError):  # A broken table matters only once it is chosen.
            if found := self._listed[name].description or self.table(name).text.strip():
                return found
            column = self.table(name).columns[0]
            return column.name or " ".join(column.qualifiers.values())
        return ""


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
    from profilecov.formats.yaml_documents import parse_yaml

    return [document for document in parse_yaml(text) if document]


def from_files(files: Files, *, is_archive: bool = False) -> Submission:
    """A folder or an archive, with or without a submission.yaml."""
    if INDEX in files:
        with naming(INDEX):
            return from_documents(yaml_documents(decode(files[INDEX]())), files)
    names = [name for name in files if name.endswith(_SUFFIXES) and not name.startswith(".")]
    if not names:
        raise InputError("holds no HEPData tables: no YAML, JSON or CSV files.")
    stems = Counter(Path(name).stem for name in names)
    titles = {name: Path(name).stem if stems[Path(name).stem] == 1 else name for name in names}
    return Submission(
        [Listed(titles[n], partial(_from_file, files, n, ""), files[n], file=n) for n in names],
        is_one_record=is_archive,
    )


def from_documents(documents: list[Any], files: Files) -> Submission:
    """A YAML file: one table, a whole submission, or an index of the `files` beside it."""
    tables = []
    for number, document in enumerate(documents, 1):
        keys = document.keys() if isinstance(document, dict) else set()
        is_inline = keys & {"dependent_variables", "independent_variables"}
        if is_inline or "data_file" in keys:
            name = entry(document, "name", str, "" if len(documents) == 1 else f"Table {number}")
            description = entry(document, "description", str, "")
            text, file = f"{name} {description}", entry(document, "data_file", str, "")
            inline = partial(table_forms.from_yaml, document, text)
            read = inline if is_inline else partial(_from_file, files, file, text)
            content = files.get(file, partial(_as_bytes, document))
            tables.append(Listed(name, read, content, description, file))
    if not tables:
        raise InputError("holds no HEPData table: there is no 'dependent_variables' in it.")
    return Submission(tables)


def single(name: str, table: DataTable) -> Submission:
    """A download of one table."""
    return Submission([Listed(name, lambda: table, partial(_as_bytes, table))])


def _as_bytes(parsed: object) -> bytes:
    return repr(parsed).encode(errors="replace")


def _from_file(files: Files, file: str, about: str) -> DataTable:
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
