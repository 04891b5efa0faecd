"""Each example in the introductory pages prints what the page says."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
INTERPRETERS = {"python": [sys.executable, "-c"], "sh": ["sh", "-ec"]}
EXAMPLES = [
    pytest.param(*example, id=f"{page}-{number}")
    for page in ("../README.md", "concepts.md", "python.md", "cli.md")
    for number, example in enumerate(
        re.findall(r"```(python|sh)\n(.*?)```\n(?:```text\n(.*?)```)?", (DOCS / page).read_text(), re.S)
    )
]


@pytest.mark.parametrize(("language", "code", "expected"), EXAMPLES)
def test_an_example_prints_what_the_page_says(namespace, tmp_path, language, code, expected):
    command = [*INTERPRETERS[language], code]
    ran = subprocess.run(
        command, env=namespace.environment(), cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert (ran.returncode, ran.stdout.strip()) == (0, expected.strip()), ran.stderr
