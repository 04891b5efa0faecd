"""The pages of the TypeScript and Go clients, and the turn with grpcurl, print what they say."""

import re

import pytest

from tests.conformance import projects
from tests.packaging.installing import ROOT, run

GRPCURL = ROOT / re.search(r"^GRPCURL := (.*)", (ROOT / "Makefile").read_text(), re.M)[1]


def examples(page, language):
    found = re.findall(
        rf"```{language}\n(.*?)```\n(?:```text\n(.*?)```)?", (ROOT / "docs" / page).read_text(), re.S
    )
    assert found
    return [pytest.param(*example, id=str(number)) for number, example in enumerate(found)]


@pytest.mark.parametrize(("code", "expected"), examples("typescript.md", "ts"))
def test_a_typescript_example_prints_what_the_page_says(project, namespace, code, expected):
    source = project("typescript") / f"{namespace.name}.ts"
    source.write_text(code)
    assert run("node", projects.compile_typescript(source), env=namespace.environment()) == expected


@pytest.mark.parametrize(("code", "expected"), examples("go.md", "go"))
def test_a_go_example_prints_what_the_page_says(project, namespace, code, expected):
    folder = project("go") / "project" / namespace.name
    folder.mkdir()
    (folder / "main.go").write_text(code)
    assert run("go", "run", ".", cwd=folder, env=namespace.environment()) == expected


def test_grpcurl_alone_makes_a_whole_turn(namespace):
    assert GRPCURL.exists(), f"Run `make {GRPCURL.relative_to(ROOT)}` first."
    script, expected = map("".join, zip(*(each.values for each in examples("grpcurl.md", "sh")), strict=True))
    environment = namespace.environment()
    environment["PATH"] = f"{GRPCURL.parent}:{environment['PATH']}"

    assert run("sh", "-ec", script, env=environment) == expected
