"""What the gates that listen for HTTP share: a loopback socket, and no web pages."""

from __future__ import annotations

import ipaddress
import re
import socket
from collections.abc import Mapping

from turnkeeper import BadSettings
from turnkeeper.gates.refusals import GateRefused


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


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
