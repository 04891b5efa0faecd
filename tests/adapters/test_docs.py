"""Each example in the runtimes' pages does what the page says, on the versions that it names."""

import re

import pytest

from tests.support.manual import each_example, read


@each_example("docs/runtimes/langgraph.md", "docs/runtimes/openai-agents.md")
def test_the_example_prints_what_the_page_says(namespace, example, monkeypatch, capsys):
    for variable, value in namespace.environment().items():
        monkeypatch.setenv(variable, value)

    # Another process would take seconds to import the library again.
    exec(example.code, {"__name__": "example"})

    example.check(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("name", "pins", "pin"),
    [
        ("qwenpaw", "runtimes/qwenpaw.txt", r"^qwenpaw==(\S+)"),
        ("openclaw", "runtimes/openclaw/package.json", r'"openclaw": "(.+)"'),
        ("langgraph", "requirements/dev.txt", r"^langgraph==(\S+)"),
        ("openai-agents", "requirements/dev.txt", r"^openai-agents==(\S+)"),
    ],
)
def test_a_page_names_the_version_that_is_pinned(name, pins, pin):
    version = re.search(pin, read(pins), re.M)[1]

    assert version in read(f"docs/runtimes/{name}.md") and version in read("docs/runtimes/README.md")
