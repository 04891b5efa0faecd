"""The pages of the TypeScript and Go clients, and the turn with grpcurl, print what they say."""

import re

from tests.conformance import projects
from tests.packaging.installing import run
from tests.support.manual import ROOT, Example, each_example, examples, read

GRPCURL = ROOT / re.search(r"^GRPCURL := (.*)", read("Makefile"), re.M)[1]


@each_example("docs/typescript.md")
def test_a_typescript_example_prints_what_the_page_says(project, namespace, example):
    source = project("typescript") / f"{namespace.name}.ts"
    source.write_text(example.code)
    example.check(run("node", projects.compile_typescript(source), env=namespace.environment()))


@each_example("docs/go.md")
def test_a_go_example_prints_what_the_page_says(project, namespace, example):
    folder = project("go") / "project" / namespace.name
    folder.mkdir()
    (folder / "main.go").write_text(example.code)
    example.check(run("go", "run", ".", cwd=folder, env=namespace.environment()))


def test_grpcurl_alone_makes_a_whole_turn(namespace, tmp_path):
    assert GRPCURL.exists(), f"Run `make {GRPCURL.relative_to(ROOT)}` first."
    steps = examples("docs/grpcurl.md")
    whole = Example("sh", "".join(step.code for step in steps), "".join(step.output for step in steps))
    environment = namespace.environment()
    environment["PATH"] = f"{GRPCURL.parent}:{environment['PATH']}"

    whole.run(environment, tmp_path)
