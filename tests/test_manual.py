"""The manual hangs together, and its examples print what it says."""

import re
import subprocess

import pytest

from tests.support.manual import ROOT, each_example, read
from tests.support.server import TURNKEEPER, clean_environment

PAGES = [
    ROOT / "README.md",
    *sorted((ROOT / "docs").rglob("*.md")),
    *sorted(ROOT.glob("examples/*/README.md")),
]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_within_the_project_leads_somewhere(page):
    for path, anchor in set(re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_example(
    "README.md", *(f"docs/{name}.md" for name in ("concepts", "python", "cli", "forensics", "operations"))
)
def test_an_example_prints_what_its_page_says(namespace, tmp_path, example):
    example.run(namespace.environment(), tmp_path)


def test_the_readme_lists_every_page():
    readme = read("README.md")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"docs/{page.name}" not in readme] == []


def test_the_readme_quotes_what_the_demo_prints():
    shown = re.search(r"\$ turnkeeper demo.*?\n(.*?)```", read("README.md"), re.S)[1]
    printed = subprocess.check_output([TURNKEEPER, "demo"], env=clean_environment(), text=True).splitlines()
    assert [line for line in shown.splitlines() if line != "…" and line not in printed] == []
