"""From a tool call's arguments to its targets."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from turnkeeper.gates.refusals import GateRefused
from turnkeeper.gates.templates import Template


class ToolRule:
    """`add_comment=jira:{key}` for the tools of that name, or `jira:{key}` for any call with a `key`."""

    def __init__(self, text: str) -> None:
        named = re.fullmatch(r"\s*([\w.*/-]+)\s*=(.*)", text)
        self.tools, self.target = named[1] if named else "", Template(named[2] if named else text)


def targets_of(rules: Sequence[ToolRule], tool: str, arguments: Mapping[str, object]) -> list[str]:
    """Those of every rule that applies. A tool that has none is itself the target."""
    applying = [
        rule.target
        for rule in rules
        if (
            fnmatchcase(tool, rule.tools)
            if rule.tools
            else all(arguments.get(f) is not None for f in rule.target.fields)
        )
    ]
    if not applying:
        return [f"mcp:{tool}"]
    filled = (each.targets({name: _text(arguments, name) for name in each.fields}) for each in applying)
    return list(dict.fromkeys(target for targets in filled for target in targets))


def _text(arguments: Mapping[str, object], name: str) -> str:
    value = arguments.get(name)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) not in (str, int) or not str(value).strip():
        raise GateRefused(
            "NO_TARGET", f"The argument {name!r} names what this call changes. Give one text or number."
        )
    return str(value)
