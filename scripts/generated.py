"""What the generators share: bringing the committed files up to date or, with --check, reporting drift."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# By their paths in the repository.
Files = dict[Path, bytes]


def read(root: Path, patterns: Sequence[str]) -> Files:
    return {path.relative_to(root): path.read_bytes() for pattern in patterns for path in root.glob(pattern)}


def update(patterns: Sequence[str], generate: Callable[[], Files]) -> None:
    """A file that matches `patterns` and is no longer generated is removed."""
    parser = argparse.ArgumentParser(description=f"Write {', '.join(patterns)} from the proto.")
    parser.add_argument("--check", action="store_true", help="only fail if what is committed is out of date")
    check = parser.parse_args().check

    wanted, found = generate(), read(ROOT, patterns)
    stale = sorted(path for path in wanted | found if wanted.get(path) != found.get(path))
    if check and stale:
        sys.exit(f"Out of date: {', '.join(map(str, stale))}. Run `make generate` and commit the result.")
    for path in stale:
        if path in wanted:
            (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
            (ROOT / path).write_bytes(wanted[path])
        else:
            (ROOT / path).unlink()
