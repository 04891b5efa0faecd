"""Claude Code loads a plugin from any folder under its `skills`, so no settings change."""

import json
import os
import shlex
import sys
from importlib.resources import files
from pathlib import Path

from turnkeeper import BadSettings
from turnkeeper.adapters import folders
from turnkeeper.adapters.claude_code.session import HOOKS
from turnkeeper.adapters.claude_code.targets import Targets

NEXT_STEP = "This takes effect in Claude Code's next session."

_GUARDED = ("PreToolUse", "UserPromptSubmit")


def default_home() -> Path:
    return folders.named_by("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"


def plugin_folder(home: Path) -> Path:
    return home / "skills" / "turnkeeper"


def install(home: Path, *targets: str) -> None:
    """Without `targets`, those of the last install stay."""
    if os.name != "posix":
        raise BadSettings("The Claude Code plugin needs Linux or macOS.")
    Targets(targets)
    folder = plugin_folder(home)
    # `exec` makes Claude Code the hook's parent, which is how the sidecar knows when to end.
    command = f"exec {shlex.join([sys.executable, '-I', '-S', str(folder / 'hook.py')])}"
    hooks = {}
    for event in "SessionStart", *HOOKS:
        hook = {"type": "command", "command": f"{command} {event}", "timeout": 60}
        hooks[event] = [{"hooks": [hook | {"onFailure": "block"} if event in _GUARDED else hook]}]
    about = "Subagents as children, no duplicate launch, and one holder for each target."
    plugin = {
        ".claude-plugin/plugin.json": folders.manifest(about, name="turnkeeper"),
        "hooks/hooks.json": json.dumps({"hooks": hooks}, indent=2),
        "hook.py": (files(__package__) / "hook.py").read_text(encoding="utf-8"),
    }
    folders.write(folder, plugin, targets=targets or (folders.record(folder) or {}).get("targets", []))


def uninstall(home: Path) -> bool:
    return folders.remove(plugin_folder(home))
