"""The plugin's folder, and the entry in `openclaw.json` that lets it see turns."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from turnkeeper import BadSettings
from turnkeeper.adapters import folders
from turnkeeper.adapters.openclaw import settings

if TYPE_CHECKING:
    from collections.abc import Iterator

NEXT_STEP = "Restart OpenClaw's gateway."

_ID = "turnkeeper"
_ENTRY = {"enabled": True, "hooks": {"allowConversationAccess": True}}
_PLUGINS, _ENTRIES, _ALLOW = ("plugins",), ("plugins", "entries"), ("plugins", "allow")


def default_home() -> Path:
    return (
        folders.named_by("OPENCLAW_STATE_DIR")
        or (folders.named_by("OPENCLAW_HOME") or Path.home()) / ".openclaw"
    )


def plugin_folder(home: Path) -> Path:
    return home / "extensions" / _ID


def install(home: Path) -> None:
    folder, config = plugin_folder(home), _config(home)
    made = set((folders.record(folder) or {}).get("made", ()))
    with _naming(config):
        text = _without_plugin(_read(config), made=set())
        _require_loadable(text)
        for path in _PLUGINS, _ENTRIES:
            if settings.find(text, path) is None:
                text = settings.add(text, path[:-1], path[-1], {})
                made.add(path[-1])
        text = settings.add(text, _ENTRIES, _ID, _ENTRY)
        # An empty list allows every plugin, and adding to it would shut all others out.
        if (allowed := _listed(text, _ALLOW)) and _ID not in allowed:
            text = settings.add(text, _ALLOW, None, _ID)
    about = "One run per agent, one answer per message, and no duplicate subagent."
    plugin = {
        "index.js": (files(__package__) / "plugin" / "index.js").read_text(encoding="utf-8"),
        "package.json": folders.manifest(
            about, name=_ID, type="module", openclaw={"extensions": ["./index.js"]}
        ),
        "openclaw.plugin.json": json.dumps(
            {
                "id": _ID,
                "name": "Turnkeeper",
                "activation": {"onStartup": True},
                "configSchema": {"type": "object", "additionalProperties": False},
            }
        ),
    }
    folders.write(folder, plugin, made=sorted(made))
    _write(config, text)


def uninstall(home: Path) -> bool:
    folder, config = plugin_folder(home), _config(home)
    made = set((folders.record(folder) or {}).get("made", ()))
    if config.exists():
        with _naming(config):
            before = _read(config)
            after = _without_plugin(before, made)
        if after != before:
            _write(config, after)
    return folders.remove(folder)


def _config(home: Path) -> Path:
    named = folders.named_by("OPENCLAW_CONFIG_PATH")
    return (named if named and home == default_home() else home / "openclaw.json").resolve()


def _listed(text: str, path: tuple[str, ...]) -> list[str]:
    listed = settings.find(text, path)
    return [member.word for member in listed.members] if listed else []


def _require_loadable(text: str) -> None:
    enabled = settings.find(text, (*_PLUGINS, "enabled"))
    if enabled and enabled.word == "false":
        raise ValueError("plugins.enabled is false, so OpenClaw would not load the plugin")
    if _ID in _listed(text, (*_PLUGINS, "deny")):
        raise ValueError("plugins.deny lists turnkeeper, so OpenClaw would not load the plugin")


def _without_plugin(text: str, made: set[str]) -> str:
    allowed = settings.find(text, _ALLOW)
    # Taking the last name out of the list would allow every plugin.
    if allowed and len(allowed.members) > 1 and (ours := [m for m in allowed.members if m.word == _ID]):
        text = settings.remove(text, _ALLOW, ours[0])
    if entry := settings.find(text, (*_ENTRIES, _ID)):
        text = settings.remove(text, _ENTRIES, entry)
    for path in _ENTRIES, _PLUGINS:
        if path[-1] in made and (holder := settings.find(text, path)) and not holder.members:
            text = settings.remove(text, path[:-1], holder)
    return text


@contextmanager
def _naming(config: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise BadSettings(f"There is no {config}. Set OpenClaw up first, or pass --dir.") from None
    except ValueError as error:
        raise BadSettings(f"In {config}, {error}. Nothing was changed.") from None


def _read(config: Path) -> str:
    return config.read_bytes().decode(errors="surrogateescape")


def _write(config: Path, text: str) -> None:
    """In one step, because a running gateway reloads the file as soon as it changes."""
    handle, draft = tempfile.mkstemp(dir=config.parent)
    with open(handle, "wb") as file:
        file.write(text.encode(errors="surrogateescape"))
    shutil.copymode(config, draft)
    os.replace(draft, config)
