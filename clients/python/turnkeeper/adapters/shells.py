"""Handing a run's token to the shell commands that it starts."""

from __future__ import annotations

import os
import shlex
import tempfile
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from turnkeeper import Run

# The token is credential enough, so a command learns where the server is and never a key.
_LEADS = ("TURNKEEPER_ADDRESS", "TURNKEEPER_TLS_CA")


def variables(run: Run, settings: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {name: settings[name] for name in _LEADS if settings.get(name)} | {
        "TURNKEEPER_TOKEN": run.token,
        "TURNKEEPER_SESSION": run.session,
        "TRACEPARENT": run.traceparent,
    }


def write_exports(path: Path, exported: Mapping[str, str]) -> None:
    """A private file for a shell to source. A command line would show the token to `ps` and the model."""
    handle, draft = tempfile.mkstemp(dir=path.parent)
    with open(handle, "w", encoding="utf-8") as file:
        file.writelines(f"export {name}={shlex.quote(value)}\n" for name, value in exported.items())
    os.replace(draft, path)


def sourcing(path: Path) -> str:
    """A line to put before a command. In a sandbox that hides the file, the command runs with no token."""
    return "if [ -r {0} ]; then . {0}; fi\n".format(shlex.quote(str(path)))
