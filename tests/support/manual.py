"""The manual's pages, and the examples in them.

An example is a fenced block. A `text` block straight after it is what it prints, where `…` stands for any
text. Blocks marked `shell` or `console` are for reading: they need what a test does not have.
"""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
_INTERPRETERS = {"python": [sys.executable, "-c"], "sh": ["sh", "-ec"]}
_RUNNABLE = ("go", "json", "python", "sh", "ts")
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:```text\n(.*?)^```\n)?", re.S | re.M)


@dataclass(frozen=True)
class Example:
    language: str
    code: str
    output: str

    @property
    def command(self):
        return [*_INTERPRETERS[self.language], self.code]

    def run(self, environment, cwd):
        """Runs Python or sh to its end, and checks what it printed."""
        ran = subprocess.run(
            self.command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=170
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        self.check(ran.stdout)
        return ran.stdout

    def check(self, printed):
        """A page cannot show whether the last line was ended."""
        pattern = ".*?".join(map(re.escape, self.output.removesuffix("\n").split("…")))
        as_said = re.fullmatch(pattern, printed.removesuffix("\n"), re.S)
        assert as_said, f"The page says:\n{self.output}\nIt printed:\n{printed}"


def read(path):
    return (ROOT / path).read_text()


def examples(page, heading=None, languages=_RUNNABLE):
    """Those of a page, or of its section `## heading`. There must be some."""
    text = read(page)
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    found = [Example(*block) for block in _BLOCK.findall(text) if block[0] in languages]
    assert found, f"{page} has no example"
    return found


def each_example(*pages):
    """Gives a test each example of these pages in turn, as `example`."""
    cases = [
        pytest.param(example, id=f"{Path(page).stem}-{number}")
        for page in pages
        for number, example in enumerate(examples(page), 1)
    ]
    return pytest.mark.parametrize("example", cases)
