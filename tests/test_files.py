"""Bytes in and out: limits, messages, exact JSON and whole files."""

import gzip
import io
import json
import os
import stat
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profilecov import InputError, load
from profilecov import files as text
from profilecov.files import read_bytes, read_json, to_json, write_atomically
from profilecov.formats.yaml_documents import parse_yaml


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \n", "is empty"),
        (b'{"a": 1,\n "a": 2}', 'duplicate key "a" at line 2'),
        (b'{"a": ', "not valid JSON"),
        (b'{"a":\n"\xe9"}', "line 2 is not UTF-8"),
        (b"[" * 100_000, "nested deeper than the limit of 200"),
        (gzip.compress(b"[1, 2, 3]")[:-6], "damaged gzip"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_bad_json_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.json: .*{message}"):
        read_json(tmp_path / "bad.json")


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(InputError, match="absent: no such file"):
        read_bytes(tmp_path / "absent")
    with pytest.raises(InputError, match="is a folder"):
        read_bytes(tmp_path)
    with pytest.raises(InputError, match="path of a file, but got dict"):
        load({})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_gzipped_json_on_standard_input(monkeypatch, encoding):
    content = gzip.compress('{"μ": [NaN, 1e-5]}'.encode(encoding))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    np.testing.assert_array_equal(read_json("-")["μ"], [np.nan, 1e-5])


def test_size_limit_holds_for_what_is_stored_and_what_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MOST_BYTES", 1000)
    (tmp_path / "big").write_bytes(b"1" * 1001)
    (tmp_path / "big.gz").write_bytes(gzip.compress(b"1" * 1001))
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table.yaml", "1" * 1001)
    for name, verb in {"big": "is", "big.gz": "expands to", "big.zip": "expands to"}.items():
        with pytest.raises(InputError, match=f"{name}: {verb} more than the limit"):
            load(tmp_path / name)


def test_yaml_limits():
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(30)]
    with pytest.raises(InputError, match="aliases multiply"):
        parse_yaml("\n".join(["a0: &a0 [x]", *levels]))
    with pytest.raises(InputError, match="nested deeper"):
        parse_yaml("[" * 100_000)
    with pytest.raises(InputError, match="refers to nothing"):
        parse_yaml("a: &a [*a]")
    with pytest.raises(InputError, match="'a' twice"):
        parse_yaml("{a: 1, a: 2}")


def test_yaml_keeps_scalars_as_written_and_follows_aliases():
    found = parse_yaml("a: &a {x: 1e-5, y: no}\nb: {<<: *a, y: 010}")
    assert found == [{"a": {"x": "1e-5", "y": "no"}, "b": {"x": "1e-5", "y": "010"}}]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_json_floats_are_exact(floats):
    assert [x.hex() for x in json.loads(to_json(np.array(floats)))] == [x.hex() for x in floats]


def test_json_is_strict():
    content = {
        "a": np.array([[np.nan, 1.0]]),
        "b": (np.float64("inf"), np.int64(2), np.True_, "NaN"),
    }
    assert json.loads(to_json(content)) == {"a": [[None, 1.0]], "b": [None, 2, True, "NaN"]}


def test_writing_follows_links_and_keeps_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    write_atomically(link, "new")
    assert link.is_symlink()
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o640)


def test_a_failed_write_leaves_what_was_there(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "out").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="out: cannot be written: No space"):
        write_atomically(tmp_path / "out", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(InputError, match="folder does not exist"):
        write_atomically(tmp_path / "absent" / "out", "new")


@pytest.mark.slow
def test_yaml_is_imported_only_when_needed():
    code = "import sys, profilecov.formats.loading; print('yaml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
