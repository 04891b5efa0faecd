"""Giving each Bash call the token of the run that made it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from turnkeeper.adapters import shells

if TYPE_CHECKING:
    from pathlib import Path

    from turnkeeper import Run


class ShellTokens:
    """Every command sources one shared file, so that permission rules see it as the model wrote it.

    That file belongs to one run for as long as any of its commands is open. Only a command of another run
    in that time is rewritten, to source a file of its own.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._owner = ""
        self._open: set[str] = set()

    def begin(self, run: Run, call: str) -> str:
        """What to put before the command."""
        if self._open and self._owner != run.id:
            shells.write_exports(self._folder / run.id, shells.variables(run))
            return shells.sourcing(self._folder / run.id)
        if self._owner != run.id:
            shells.write_exports(self._folder / "shell", shells.variables(run))
        self._owner = run.id
        self._open.add(call)
        return ""

    def finish(self, call: str) -> None:
        self._open.discard(call)

    def forget(self, run: Run) -> None:
        (self._folder / run.id).unlink(missing_ok=True)
        if self._owner == run.id:
            self._owner, self._open = "", set()
            (self._folder / "shell").unlink(missing_ok=True)
