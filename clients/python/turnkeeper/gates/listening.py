"""What the gates that listen for HTTP share: a loopback socket, no web pages, and finding the token."""

from __future__ import annotations

import base64
import ipaddress
import re
import socket
from collections.abc import Iterable, Mapping

from turnkeeper import BadSettings
from turnkeeper.gates.refusals import GateRefused

TOKEN_HEADER = "turnkeeper-token"
TOKEN = re.compile(r"\btkt:[\w-]+:[\w.]+:\w+", re.ASCII)


def listen(address: str) -> socket.socket:
    """Tokens travel in the clear and reads need none, so a gate listens on loopback only."""
    host, _, port = address.strip().rpartition(":")
    host = "127.0.0.1" if host in ("", "localhost") else host.strip("[]")
    if not (port.isascii() and port.isdigit() and int(port) < 65536 and _is_loopback(host)):
        raise BadSettings(f"Cannot listen on {address!r}. Give a loopback HOST:PORT, such as 127.0.0.1:8080.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, int(port)), family=family, backlog=1024)
    except OSError as error:
        raise BadSettings(f"Cannot listen on {address}: {error.strerror}. Choose another address.") from None
    # Connections inherit this. asyncio sets it only on sockets of its own, and answers would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def refuse_web_pages(headers: Mapping[str, str]) -> None:
    """A page gives itself away by `Origin` or `Sec-Fetch-Site`, or by a name of its own that leads here."""
    host = re.sub(r":\d+$", "", headers.get("host", "")).strip("[]").lower()
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none" or not _is_loopback(host):
        raise GateRefused(
            "WEB_PAGE",
            "This gate serves programs, not web pages. Call it as 127.0.0.1, with no Origin header.",
        )


def token_in(name: str, value: str) -> str:
    """The token in a header, if any. A client may send it wherever it would send an API key."""
    if name.lower() == TOKEN_HEADER:
        return value.strip()
    found = TOKEN.search(basic_credentials(value) or value)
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


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
