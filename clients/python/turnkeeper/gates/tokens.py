"""Finding a run's token in what a client sent."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable

ANY_TOKEN = re.compile(r"\btkt:[\w-]+:[\w.]+:\w+", re.ASCII)
# Where one may be named outright: in an MCP call's `_meta`, and as a header.
TOKEN_META, _TOKEN_HEADER = "turnkeeper/token", "turnkeeper-token"


def token_in(name: str, value: str) -> str:
    """The token in a header, if any. A client may send it wherever it would send an API key."""
    if name.lower() == _TOKEN_HEADER:
        return value.strip()
    found = ANY_TOKEN.search(basic_credentials(value) or value)
    return found[0] if found else ""


def find_token(headers: Iterable[tuple[str, str]]) -> str:
    return next(filter(None, (token_in(name, value) for name, value in headers)), "")


def basic_credentials(value: str) -> str:
    """The `user:password` of a header value of the Basic scheme."""
    scheme, _, encoded = value.strip().partition(" ")
    try:
        return base64.b64decode(encoded).decode(errors="replace") if scheme.lower() == "basic" else ""
    except ValueError:
        return ""
