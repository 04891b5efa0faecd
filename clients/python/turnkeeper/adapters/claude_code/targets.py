"""Which targets a tool call changes."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from turnkeeper import BadSettings
from turnkeeper.adapters.turns import fingerprint
from turnkeeper.gates.templates import Template

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

_FILE_TOOLS = {"Write": "file_path", "Edit": "file_path", "NotebookEdit": "notebook_path"}
_TARGET_BYTES = 512


class Targets:
    def __init__(self, rules: Iterable[str]) -> None:
        """Each rule is TOOL=TARGET: a pattern of tool names, and a template over their arguments."""
        self._rules = []
        for rule in rules:
            pattern, _, template = (part.strip() for part in rule.partition("="))
            if not (pattern and template):
                raise BadSettings(f"{rule!r} is not TOOL=TARGET, such as 'mcp__jira__*=jira:{{issue}}'.")
            try:
                self._rules.append((pattern, Template(template)))
            except ValueError as error:
                raise BadSettings(str(error)) from None

    def of(self, tool: str, arguments: Mapping[str, Any], cwd: str) -> list[str]:
        """A rule passes over a call that lacks one of its fields, such as a search that names no ticket."""
        values = {name: str(value) for name, value in arguments.items() if value not in (None, "")}
        path = values.get(_FILE_TOOLS.get(tool, ""))
        found = [_file_target(os.path.join(cwd, os.path.expanduser(path)))] if path else []
        for pattern, template in self._rules:
            if fnmatchcase(tool, pattern) and template.fields <= values.keys():
                found += template.targets(values)
        return found


def _file_target(path: str) -> str:
    """A path that cannot be a target's name must still be one that can be edited."""
    name = f"file:{os.path.realpath(path)}"
    return (
        name if name.isprintable() and len(name.encode()) <= _TARGET_BYTES else f"file:#{fingerprint(name)}"
    )
