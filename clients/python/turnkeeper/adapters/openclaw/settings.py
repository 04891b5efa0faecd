"""Adding to a JSON5 file and taking away again, with every other byte left as it is."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

_SPACE = re.compile(r"(?:[\s\ufeff]+|//[^\n]*|/\*.*?\*/)*", re.DOTALL)
_SCALAR = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s,:{}\[\]"'/]+""", re.DOTALL)
_CLOSING = {"{": "}", "[": "]"}


@dataclass
class Value:
    """Where a value stands in the text. As a member of an object it starts at its key."""

    start: int
    opens: int
    end: int = 0
    word: str = ""
    key: str = ""
    comma: int | None = None
    members: list[Value] = field(default_factory=list)


def find(text: str, path: Sequence[str]) -> Value | None:
    """Raises `ValueError` unless the text is JSON5, and the path leads through objects."""
    value = _parse(text, _skip(text, 0))
    if (rest := _skip(text, value.end)) < len(text):
        raise _unreadable(text, rest)
    for key in path:
        if text[value.opens] != "{":
            raise ValueError(f"{value.key or 'the whole file'} is not an object")
        # Of two equal keys the last counts.
        if not (matches := [member for member in value.members if member.key == key]):
            return None
        value = matches[-1]
    return value


def add(text: str, path: Sequence[str], key: str | None, value: object) -> str:
    """Make `value` the first member of the object at `path` or, without a key, of the array."""
    holder = find(text, path)
    if holder is None or text[holder.opens] != ("{" if key else "["):
        raise ValueError(f"{'.'.join(path) or 'the whole file'} is not an {'object' if key else 'array'}")
    at = holder.opens + 1
    indent = re.compile(r"\r?\n[ \t]*").match(text, at)
    member = f"{json.dumps(key)}: {json.dumps(value)}" if key else json.dumps(value)
    return f"{text[:at]}{indent[0] if indent else ''}{member}{',' if holder.members else ''}{text[at:]}"


def remove(text: str, path: Sequence[str], member: Value) -> str:
    holder = find(text, path)
    assert holder
    index = holder.members.index(member)
    # An earlier line may end in a comment, which needs its line break.
    start = len(text[: member.start].rstrip()) if index == 0 else member.start
    if start != holder.opens + 1:
        start = member.start
    if member.comma is not None:
        return text[:start] + text[member.end : member.comma] + text[member.comma + 1 :]
    text = text[:start] + text[member.end :]
    comma = holder.members[index - 1].comma if index else None
    return text if comma is None else text[:comma] + text[comma + 1 :]


def _skip(text: str, at: int) -> int:
    return match.end() if (match := _SPACE.match(text, at)) else at


def _unreadable(text: str, at: int) -> ValueError:
    line = text.count("\n", 0, at) + 1
    return ValueError(f"line {line} is not JSON5")


def _parse(text: str, at: int) -> Value:
    value = Value(start=at, opens=at)
    if (closing := _CLOSING.get(text[at : at + 1])) is None:
        if not (scalar := _SCALAR.match(text, at)):
            raise _unreadable(text, at)
        value.end, value.word = scalar.end(), scalar[0].strip("\"'")
        return value
    at = _skip(text, at + 1)
    while not text.startswith(closing, at):
        if value.members and value.members[-1].comma is None:
            raise _unreadable(text, at)
        member = _parse(text, at)
        if closing == "}":
            key, colon = member, _skip(text, member.end)
            if not text.startswith(":", colon):
                raise _unreadable(text, colon)
            member = _parse(text, _skip(text, colon + 1))
            member.start, member.key = key.start, key.word
        at = _skip(text, member.end)
        if text.startswith(",", at):
            member.comma, at = at, _skip(text, at + 1)
        value.members.append(member)
    value.end = at + 1
    return value
