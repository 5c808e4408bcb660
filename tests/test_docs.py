"""The manual's examples run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from leadlab import limits
from leadlab.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    """Each block, after enough blank lines that a traceback gives the page's own line numbers."""
    text = page.read_text("utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)


def test_the_tutorials_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = "\n".join(blocks(ROOT / "docs" / "tutorial.md", "sh")).replace("\\\n", " ").splitlines()
    for program, *arguments in filter(None, map(shlex.split, lines)):
        assert program == "leadlab" and main(arguments) == 0, arguments
    for output in (
        "out/report.html",
        "policies/differences.csv",
        "best/candidates.csv",
        "validation/recovery.csv",
    ):
        assert (tmp_path / output).exists()


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("[a-z]*/README.md"))], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_limit_is_stated():
    text = (ROOT / "docs" / "input.md").read_text("utf-8")
    for what, (limit, _) in limits.LIMITS.items():
        assert f"| {what.capitalize()} | {limit:,} |" in text
