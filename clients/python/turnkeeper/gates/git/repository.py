"""A repository as git sees it, and which of a transaction's updates move a branch or a tag."""

from __future__ import annotations

import os
from typing import NamedTuple

from turnkeeper import BadSettings

_GUARDED = ("refs/heads/", "refs/tags/")
_NAMED_AT_ONCE = 100


class Move(NamedTuple):
    """`old` is empty for a new ref, and `new` for a deletion."""

    old: str
    new: str
    ref: str


class Repository:
    def __init__(self, path: str = ".", common: str = "") -> None:
        self._path = path
        # All worktrees share this folder, and no symlink leads to another.
        found = common or os.path.join(path, self.git("rev-parse", "--git-common-dir"))
        self.common = os.path.realpath(found)

    @property
    def target(self) -> str:
        return "git:" + printable(self.common.removesuffix("/.git"))

    def git(self, *arguments: str, tolerate: int = 0) -> str:
        import subprocess  # A plain commit gets by without it.

        try:
            done = subprocess.run(["git", "-C", self._path, *arguments], capture_output=True)
        except FileNotFoundError:
            raise BadSettings("There is no git on the PATH.") from None
        if done.returncode not in (0, tolerate):
            raise BadSettings(f"git says of {self._path!r}: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def moves(self, transaction: str) -> list[Move]:
        """`gc`, `stash` and `worktree add` also show branches to the hook, but do not move them."""
        lines = (line.split(" ", 2) for line in transaction.split("\n") if line)
        updates = [Move(_value(old), _value(new), ref) for old, new, ref in lines if ref.startswith(_GUARDED)]
        # Git gives the old value only if the command named one.
        current = self._values([update.ref for update in updates if not update.old])
        moves = (Move(old or current.get(ref, ""), new, ref) for old, new, ref in updates)
        return [move for move in moves if move.old != move.new]

    def _values(self, refs: list[str]) -> dict[str, str]:
        if not refs:
            return {}
        patterns = refs if len(refs) <= _NAMED_AT_ONCE else _GUARDED
        listing = self.git("for-each-ref", "--format=%(refname) %(objectname)", *patterns)
        return dict(line.split(" ") for line in listing.split("\n") if line)


def printable(name: str) -> str:
    """A path or ref may be any bytes, and a name in the log may not."""
    text = os.fsencode(name).decode(errors="backslashreplace")
    return "".join(char if char >= " " else repr(char)[1:-1] for char in text)


def _value(value: str) -> str:
    return value if value.strip("0") else ""
