"""A plugin's own folder inside a runtime's: written whole, removed whole, and never someone else's."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path
from typing import TYPE_CHECKING, Any

import turnkeeper
from turnkeeper import BadSettings

if TYPE_CHECKING:
    from collections.abc import Mapping

RECORD = "turnkeeper.json"

_SETTINGS = ("TURNKEEPER_ADDRESS", "TURNKEEPER_NAMESPACE")
_PATH_SETTINGS = ("TURNKEEPER_HOME", "TURNKEEPER_TLS_CA", "TURNKEEPER_TLS_CERT", "TURNKEEPER_TLS_KEY")


def named_by(variable: str) -> Path | None:
    value = os.environ.get(variable, "").strip()
    return Path(value).expanduser().absolute() if value else None


def manifest(description: str, **fields: object) -> str:
    installed = [*distributions(name="turnkeeper"), *distributions(name="turnkeeper-client")]
    return json.dumps({"version": installed[0].version, "description": description, **fields}, indent=2)


def record(folder: Path) -> dict[str, Any] | None:
    """What an earlier install wrote down, or None if there is no such folder."""
    if not os.path.lexists(folder):
        return None
    try:
        return dict(json.loads((folder / RECORD).read_bytes()))
    except (OSError, ValueError, TypeError):
        raise BadSettings(f"{folder} was not made by `turnkeeper adapter install`. Move it away.") from None


def write(folder: Path, files: Mapping[str, str], **facts: object) -> None:
    """A runtime often runs as a service, without this shell's variables. So they are recorded, but no key."""
    earlier = record(folder)
    settings = {name: os.environ[name] for name in _SETTINGS if os.environ.get(name)}
    settings |= {name: str(path) for name in _PATH_SETTINGS if (path := named_by(name))}
    facts |= {"python": sys.executable, "package": turnkeeper.__file__, "environment": settings}
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".turnkeeper-") as scratch:
        draft = Path(scratch, "new")
        for name, text in {**files, RECORD: json.dumps(facts, indent=2)}.items():
            (draft / name).parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            (draft / name).write_text(text, encoding="utf-8")
            (draft / name).chmod(0o644)  # Runtimes skip a plugin that others can write to.
        if earlier is not None:
            folder.rename(Path(scratch, "old"))
        draft.rename(folder)


def remove(folder: Path) -> bool:
    """Whether there was anything to remove."""
    if record(folder) is None:
        return False
    shutil.rmtree(folder)
    return True
