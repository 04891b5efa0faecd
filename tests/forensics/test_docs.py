"""Each example in the page on forensics prints what the page says. `…` stands for any text."""

import re
import subprocess
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "forensics.md"
EXAMPLES = re.findall(r"```sh\n(.*?)```\n```text\n(.*?)```", PAGE.read_text(), re.S)


@pytest.mark.parametrize(("code", "expected"), EXAMPLES, ids=["why", "log", "erase"])
def test_an_example_prints_what_the_page_says(namespace, tmp_path, code, expected):
    ran = subprocess.run(
        ["sh", "-ec", code],
        env=namespace.environment(),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert ran.returncode == 0, ran.stderr
    assert re.fullmatch(".*?".join(map(re.escape, expected.split("…"))), ran.stdout, re.S), ran.stdout
