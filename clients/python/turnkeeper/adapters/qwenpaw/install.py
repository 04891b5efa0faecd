"""QwenPaw loads every folder under its `plugins`, so installing changes none of its settings."""

from importlib.resources import files
from pathlib import Path

from turnkeeper.adapters import folders

NEXT_STEP = "Restart QwenPaw."


def default_home() -> Path:
    former = Path.home() / ".copaw"
    return folders.named_by("QWENPAW_WORKING_DIR") or (
        former if former.exists() else Path.home() / ".qwenpaw"
    )


def plugin_folder(home: Path) -> Path:
    return home / "plugins" / "turnkeeper"


def install(home: Path) -> None:
    manifest = folders.manifest(
        "One run per agent, one session per pair, and no message dropped.",
        id="turnkeeper",
        name="Turnkeeper",
        type="hook",
        entry={"backend": "plugin.py"},
    )
    loader = (files(__package__) / "plugin.py").read_text(encoding="utf-8")
    folders.write(plugin_folder(home), {"plugin.json": manifest, "plugin.py": loader})


def uninstall(home: Path) -> bool:
    return folders.remove(plugin_folder(home))
