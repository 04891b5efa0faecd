"""Each example in the runtimes' pages does what the page says, on the versions that it names."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / "runtimes" / f"{name}.md").read_text()


@pytest.mark.parametrize("name", ["langgraph", "openai-agents"])
def test_the_example_prints_what_the_page_says(namespace, name, monkeypatch, capsys):
    code, expected = re.search(r"```python\n(.*?)```\n```text\n(.*?)```", page(name), re.S).groups()
    for variable, value in namespace.environment().items():
        monkeypatch.setenv(variable, value)

    exec(code, {"__name__": "example"})  # Another process would take seconds to import the library again.

    assert capsys.readouterr().out == expected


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
    version = re.search(pin, (ROOT / pins).read_text(), re.M)[1]

    assert version in page(name) and version in page("README")
