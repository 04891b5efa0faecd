"""Numbers, times and enums as people read them."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any

_SPECIAL = re.compile(r"\b(d_[0-9a-f]{13}(?:\.[0-9a-f]+)?)\b|\b(s_[0-9a-f]{13})\b|`([^`]+)`")
_PIECES = ("dispatch", "session", "code")


def word(message: Any, field: str) -> str:
    """An enum field's value, such as `inter session`. Empty if it is unspecified."""
    return _words(message.DESCRIPTOR.fields_by_name[field].enum_type).get(getattr(message, field), "")


@cache
def _words(enum: Any) -> dict[int, str]:
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return {v.number: v.name.removeprefix(prefix).lower().replace("_", " ") for v in enum.values if v.number}


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 4) -> str:
    *others, last = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f"{', '.join(others)} and {last}" if others else last


def size(length: int) -> str:
    for unit, factor in ("MiB", 1 << 20), ("KiB", 1 << 10):
        if length >= factor:
            return f"{length / factor:.1f} {unit}"
    return count(length, "byte")


def duration(microseconds: float) -> str:
    seconds = max(0, microseconds) / 1e6
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    for unit, factor in ("d", 86400), ("h", 3600), ("min", 60):
        if seconds >= factor * 1.5:
            return f"{seconds / factor:.1f} {unit}"
    return f"{seconds:.1f} s"


def instant(at: int) -> str:
    return datetime.fromtimestamp(at / 1e6, UTC).isoformat(timespec="milliseconds")


def clock(at: int) -> str:
    """What stands in the page until its script has put the viewer's own time there."""
    return f"{datetime.fromtimestamp(at / 1e6, UTC):%H:%M:%S} UTC"


def dispatch_of(id: str) -> str:
    """From the id of a run or an effect."""
    return id.partition("/")[0].partition(".")[0]


def key_of(effect: str) -> str:
    return effect.partition("/")[2]


def pieces(sentence: str) -> Iterator[tuple[str, str]]:
    """A sentence of the server's, cut into plain `text`, `code`, and ids of a `dispatch` or a `session`."""
    done = 0
    for match in _SPECIAL.finditer(sentence):
        assert match.lastindex
        yield "text", sentence[done : match.start()]
        yield _PIECES[match.lastindex - 1], match[match.lastindex]
        done = match.end()
    yield "text", sentence[done:]


def columns(text: str) -> int:
    """About how many Latin letters wide it is."""
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def shortened(text: str, room: int) -> str:
    """On one line, in at most `room` columns."""
    line = " ".join(text.split())
    if columns(line[: room + 1]) <= room:
        return line
    line = line[: max(0, room - 1)]
    while line and columns(line) >= room:
        line = line[:-1]
    return line.rstrip() + "…"
