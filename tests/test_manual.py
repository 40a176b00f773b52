"""Every code block of the README and the manual, and every example, runs without a warning."""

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
    assert "Warning" not in result.stderr, result.stderr[-3000:]
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_code_blocks_run_in_order(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = ["import subprocess"]
    for language, code in blocks(page):
        assert language in ("python", "bash", "text", "yaml")
        if language == "bash":
            # .ci/run runs the README's commands whole. Here the venv exists, and pytest is running.
            code = re.sub(r"^python3 -m venv.*\.venv/bin/(pytest.*)?", "", code, flags=re.MULTILINE)
            code = f"subprocess.run(['bash', '-eo', 'pipefail', '-c', {code!r}], check=True)"
        if language in ("python", "bash"):
            script.append(code)
    (tmp_path / "page.py").write_text("\n".join(script), encoding="utf-8")
    printed = succeed([sys.executable, "page.py"], tmp_path)
    # What a page shows as output is what its code prints.
    for shown in (code for language, code in blocks(page) if language == "text"):
        assert words(shown) in words(printed)


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda e: e.name)
def test_examples_run(example, tmp_path):
    printed = succeed([sys.executable, example], tmp_path)
    if "pip install" in printed:
        pytest.skip(printed.strip())
    assert printed.strip()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The built manual. A link to a missing page or heading stops the build."""
    for module in ("mkdocs", "mkdocs_click", "mkdocstrings"):
        pytest.importorskip(module)
    folder = tmp_path_factory.mktemp("site")
    options = ["--strict", "--config-file", ".mkdocs.yml", "--site-dir", folder]
    succeed([sys.executable, "-m", "mkdocs", "build", *options], ROOT)
    return folder


def headings(site, page, level):
    html = (site / page / "index.html").read_text(encoding="utf-8")
    return re.findall(rf'<h{level} id="([^"]+)"(.*?)(?=<h[1-{level}] |\Z)', html, re.DOTALL)


@pytest.mark.slow
def test_the_reference_is_complete(site):
    sections = dict(headings(site, "reference", 3))
    assert sorted(sections) == sorted(f"profilecov.{name}" for name in pc.__all__)
    members = {name for name, _ in headings(site, "reference", 4)}
    for module in (pc.cabinetry, pc.plot, pc.stability):
        listed = {name for name in members if name.rpartition(".")[0] == module.__name__}
        assert listed == {f"{module.__name__}.{name}" for name in module.__all__}


@pytest.mark.slow
def test_the_command_reference_is_complete(site):
    sections = dict(headings(site, "commands", 3))
    assert sorted(sections) == sorted(f"profilecov-{name}" for name in main.commands)
    for name, command in main.commands.items():
        flags = {flag for p in command.params for flag in (*p.opts, *p.secondary_opts)}
        options = sections[f"profilecov-{name}"].partition("Options:")[2]
        listed = re.findall(r"(?:^|>)  (-[\w-]+(?:(?:,| /) -[\w-]+)?)", options, re.MULTILINE)
        shown = re.findall(r"-[\w-]+", " ".join(listed))
        assert set(shown) - {"-h", "--help"} == {flag for flag in flags if flag.startswith("-")}


def test_the_readmes_links_lead_to_files():
    targets = re.findall(r"\]\((?!https:)([^)#]+)", PAGES[0].read_text(encoding="utf-8"))
    assert targets
    assert [target for target in targets if not (ROOT / target).is_file()] == []


def test_the_architecture_names_files_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    names = re.findall(r"`([\w/]+\.pyi?)`", page)
    files = [path.as_posix() for top in ("src", "tests") for path in (ROOT / top).rglob("*.py*")]
    assert names
    assert [name for name in names if not any(f.endswith(f"/{name}") for f in files)] == []
