"""Every code block of the README and the manual, and every example, runs."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest
from locations import ROOT

import profilecov as pc
from profilecov.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def words(text):
    """Text without the spacing and rules of tables, which vary with the version of rich."""
    return " ".join(text.replace("─", " ").split())


def succeed(arguments, folder):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "MPLBACKEND": "agg", "PYTHONUTF8": "1"}
    result = subprocess.run(
        arguments, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=600
    )
    assert result.returncode == 0, result.stdout[-1000:] + result.stderr[-3000:]
    return result.stdout


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_code_blocks_run_in_order(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = ["import subprocess"]
    for language, code in blocks(page):
        assert language in ("python", "bash", "text")
        if language == "bash":
            # .ci/run runs the README's commands whole. Here the venv exists, and pytest is running.
            code = re.sub(r"^python3 -m venv.*\.venv/bin/(pytest.*)?", "", code, flags=re.MULTILINE)
            code = f"subprocess.run(['bash', '-eo', 'pipefail', '-c', {code!r}], check=True)"
        if language != "text":
            script.append(code)
    (tmp_path / "page.py").write_text("\n".join(script), encoding="utf-8")
    printed = succeed([sys.executable, "page.py"], tmp_path)
    # What a page shows as output is what its code prints.
    for shown in (code for language, code in blocks(page) if language == "text"):
        assert words(shown) in words(printed)


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda e: e.name)
def test_examples_run(example, tmp_path):
    printed = succeed([sys.executable, example], tmp_path)
    if "pip install" in printed:
        pytest.skip(printed.strip())
    assert printed.strip()


def test_the_reference_is_complete():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    flags = {o for c in main.commands.values() for p in c.params for o in p.opts if o[:2] == "--"}
    missing = [name for name in (*pc.__all__, *main.commands, *flags) if name not in reference]
    assert missing == []
