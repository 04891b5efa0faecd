"""Printing. Users' text never reaches a terminal with its control characters."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence


def plain(text: str, keep: str = "") -> str:
    """`text` with escapes in place of control characters, line breaks and changes of direction."""
    if text.isprintable():
        return text
    import unicodedata

    def harmless(char: str) -> bool:
        # Joiners and wide spaces are part of ordinary writing.
        return (
            char.isprintable() or char in keep or char in "\u200c\u200d" or unicodedata.category(char) == "Zs"
        )

    return "".join(char if harmless(char) else char.encode("unicode_escape").decode() for char in text)


def _write(stream: Any, line: str) -> None:
    stream.buffer.write(f"{line}\n".encode(stream.encoding, "backslashreplace"))
    stream.buffer.flush()


def show(line: str = "") -> None:
    """One line on stdout."""
    _write(sys.stdout, plain(line))


def say(text: str) -> None:
    """A remark on stderr."""
    _write(sys.stderr, "turnkeeper: " + plain(text.rstrip(), keep="\n\t").replace("\n", "\n  "))


def print_body(data: bytes) -> None:
    """Exactly these bytes into a pipe or file; readable, harmless text onto a terminal."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    elif data:
        text = data.decode(errors="backslashreplace").replace("\r\n", "\n")
        _write(sys.stdout, plain(text, keep="\n\t").removesuffix("\n"))


def print_json(*messages: Any) -> None:
    """Protobuf messages, merged into one object on one line."""
    import json

    from google.protobuf.json_format import MessageToDict

    merged = {name: value for message in messages for name, value in MessageToDict(message).items()}
    _write(sys.stdout, json.dumps(merged))


def announce(line: str, as_json: bool, **facts: object) -> None:
    """For a command that has no message of the proto to print."""
    import json

    show(json.dumps(facts) if as_json else line)


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(heading), *([plain(str(cell)) for cell in row] for row in rows)]
    widths = [min(max(map(len, column)), 40) for column in zip(*cells, strict=True)]
    for row in cells:
        show("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def how_to_resolve(effect: str) -> str:
    """Pasted as it is, the command must decide nothing."""
    import shlex

    return f"Say whether it `succeeded` or `failed`: turnkeeper resolve {shlex.quote(effect)} STATE"


def age(at: int) -> str:
    """The time since a server's timestamp, such as `12s` or `3h`."""
    seconds = max(0, int(time.time() - at / 1e6))
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size}{unit}" for unit, size in units if seconds >= 2 * size), f"{seconds}s")
