"""Damaged files give a result or a ProfileCovError, never another exception.

For a longer search, set PROFILECOV_FUZZ_EXAMPLES to the number of files to try for each reader.
"""

import copy
import json
import os
import re
from contextlib import suppress

import numpy as np
import pytest
import yaml
from hepdata_tables import CSV_DOWNLOAD, TOTAL, json_download, matrix_table, values_table
from hypothesis import given, note, settings
from hypothesis import strategies as st
from locations import ROOT

from profilecov import Covariance, JointCovariance, ProfileCovError, load, load_values, save

EXAMPLES = int(os.environ.get("PROFILECOV_FUZZ_EXAMPLES", 60))
TOKENS = [
    *b"\" ' , ; # - % [ ] { } : *a &a 0 -1 1 100 1,5 1e308 1e-320 nan null value name x".split(),
    *(b"", b" ", b"\t", b"\n", b"\r", b"\n---\n", b"\xff", b"\x00", b"9" * 400, b'"\\ud800"'),
    "²".encode(),
]
NODES = [
    None,
    True,
    "",
    "x",
    "5%",
    -1,
    0,
    2,
    10**400,
    1e308,
    float("nan"),
    [],
    {},
    [[]],
    [1, [2]],
    [{}],
]
OPTIONS = [
    {},
    {"joint": True},
    {"correlated": "*"},
    {"column": 2, "uncorrelated": "*", "percent": True},
    {"values": [1, 2, 3]},
    {"values": {"a": 1, "b": 2, "c": 3}, "errors": [1, 2, 3]},
    {"errors": "stat", "correlated": "*"},
    {"kind": "inverse"},
    {"column": [1, 2], "correlated": "*"},
    {"table": ["Matrix", "Matrix"], "values": ["Values", "Values"]},
    {"table": "Values", "uncorrelated": "*"},
]
TEXTS = {
    "triangle.txt": "Title\n1\n0.5 1\n0.1 0.2 1\n",
    "table.csv": "name,value,uncorrelated,s_up,s_down\na,1,2,3%,-1\nb,2,1,1,-1\n",
    "triples.csv": "i;j;c\n1;1;2,5\n1;2;1\n2;2;3\n",
    "labelled.txt": "name value error a b\na 1 2 1 0.5\nb 2 1 0.5 1\n",
    "keys.txt": "# bin x y value stat\n1 2 0.5 3 1\n2 2 1.5 4 1\n",
    "download.csv": CSV_DOWNLOAD,
    "download.json": json_download(),
    "tables.yaml": yaml.safe_dump_all([values_table(), matrix_table(TOTAL)]),
    "record.json": (ROOT / "tests" / "data" / "format-1.json").read_text(),
}
SAVED = ["own.csv", "own.npy", "own.yaml", "own.zip"]


def sample(path):
    if path.name in TEXTS:
        return TEXTS[path.name].encode()
    covariance = Covariance([[1, 0.99, 0], [0.99, 1, 0], [0, 0, 2]], [1, 2, 3], ["a", "b", "c"])
    save(covariance.regularize(), path)
    return path.read_bytes()


def with_damaged_tokens(content, random):
    pieces = re.split(rb"([\s,;:\[\]{}])", content)
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(pieces) + 1)
        replacement = random.choice(
            [[random.choice(TOKENS)], random.sample(pieces, min(len(pieces), 1))]
        )
        pieces[start : start + random.choice([0, 1, 1, 1, 2, 20, len(pieces)])] = replacement
    return b"".join(pieces)


def with_damaged_bytes(content, random):
    damaged = bytearray(content)
    for _ in range(random.randint(1, 3)):
        damaged[random.randrange(len(damaged))] = random.randrange(256)
    return bytes(damaged)


def with_damaged_node(documents, random):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    every = list(places(documents))
    (parent, key), (other, other_key) = random.choice(every), random.choice(every)
    if random.random() < 0.2:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(random.choice([*NODES, other[other_key]]))
    return documents


def damaged(path, random):
    content = sample(path)
    if path.suffix == ".json" and random.random() < 0.7:
        return "".join(map(json.dumps, with_damaged_node([json.loads(content)], random))).encode()
    if path.suffix == ".yaml" and random.random() < 0.7:
        documents = list(yaml.load_all(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        return "\n---\n".join(map(json.dumps, with_damaged_node(documents, random))).encode()
    is_binary = path.suffix in (".npy", ".zip") and random.random() < 0.7
    return (with_damaged_bytes if is_binary else with_damaged_tokens)(content, random)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TEXTS, *SAVED])
@settings(max_examples=EXAMPLES)
@given(random=st.randoms(use_true_random=True))
def test_only_our_errors_come_out(tmp_path, name, random):
    path = tmp_path / name
    path.write_bytes(damaged(path, random))
    for options in (None, {}, random.choice(OPTIONS)):
        try:
            result = load_values(path) if options is None else load(path, **options)
        except ProfileCovError as error:
            result = error
        if isinstance(result, ProfileCovError):
            assert str(result).startswith(f"{path}: ")
        elif options is not None:
            covariance = result.stat if isinstance(result, JointCovariance) else result
            assert np.isfinite(covariance.matrix).all()


@given(random=st.randoms(use_true_random=True))
def test_only_our_errors_come_out_of_a_table_of_sources(tmp_path, random):
    layouts = [
        b"bin,jes,lumi\nb,-2,4\na,1,3\n",
        b"source,1,2\njes,1,-2\nlumi,3,4\n",
        b"bin,source,up,down\n1,jes,1,-1\n2,jes,-2,2\n",
        yaml.safe_dump(matrix_table(TOTAL)).encode(),
    ]
    (tmp_path / "values").write_text("name,value,stat\na,10,1\nb,20,1\n")
    (tmp_path / "sources").write_bytes(with_damaged_tokens(random.choice(layouts), random))
    options = {"sources": tmp_path / "sources", "sources_percent": True, "correlated": "*"}
    with suppress(ProfileCovError):
        assert np.isfinite(load(tmp_path / "values", **options).shifts).all()


@pytest.mark.slow
@settings(max_examples=5 * EXAMPLES)
@given(random=st.randoms(use_true_random=True))
def test_a_spoiled_cell_never_gives_another_matrix(tmp_path, random):
    size, shape = random.randint(2, 6), random.choice(["square", "lower", "upper"])
    root = np.random.default_rng(random.getrandbits(32)).normal(size=(size, size))
    matrix = (root @ root.T + np.eye(size)).round(3)
    labels = random.choice([None, "abcdef", "123456"])
    spans = {
        "square": lambda _: (0, size),
        "lower": lambda i: (0, i + 1),
        "upper": lambda i: (i, size),
    }
    rows = [list(map(str, matrix[i, slice(*spans[shape](i))])) for i in range(size)]
    is_spoiled = random.random() < 0.7
    if is_spoiled:
        row = random.choice(rows)
        column, faults = random.randrange(len(row)), ["nan", "n/a", "#DIV/0!", "1.2.3"]
        # A square with an empty corner, or a word there, is a smaller one with labels.
        is_corner = row is rows[0] and column == 0 and shape == "square" and not labels
        row[column] = random.choice(faults if is_corner else [*faults, "", "x"])
    if labels:
        header = [["bin", *labels[:size]]] * random.randint(0, 1)
        rows = header + [[label, *row] for label, row in zip(labels, rows, strict=False)]
    title = random.choice(["", "# Table 5\n", "Results of the fit at 13 TeV, all in pb\n\n"])
    (tmp_path / "m.txt").write_text(title + "\n".join(map(random.choice(",;\t ").join, rows)))
    try:
        found = load(tmp_path / "m.txt", kind=None if is_spoiled else "covariance").matrix
    except ProfileCovError:
        found = None
    note((tmp_path / "m.txt").read_text())
    assert is_spoiled if found is None else np.array_equal(found, matrix)
