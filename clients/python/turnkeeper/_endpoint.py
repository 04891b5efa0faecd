"""Which servers to call, as whom, and how to open a channel to one."""

from __future__ import annotations

import os
import re
import socket
from typing import TYPE_CHECKING, Any, TypedDict

import grpc

from turnkeeper import settings
from turnkeeper._errors import BadKey, BadSettings, BadToken, Refused

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CHANNEL_OPTIONS = (
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.min_reconnect_backoff_ms", 3_000),  # Despite its name: how long one attempt to connect may take.
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
    ("grpc.enable_http_proxy", 0),  # A proxy from the environment would see the key.
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),  # Or renewals would queue behind another channel's large frames.
)
# With another address to turn to, a frozen server is given up well within a lease.
_IMPATIENT = {
    "grpc.keepalive_time_ms": 2_000,
    "grpc.keepalive_timeout_ms": 3_000,
    "grpc.http2.ping_timeout_ms": 3_000,
}


class ConnectOptions(TypedDict, total=False):
    """What `connect` takes. Each but `patience` defaults to a variable: `key` to TURNKEEPER_KEY."""

    key: str | None
    """For a loopback address, the default is the local server's key file."""
    namespace: str | None
    token: str | None
    """Act as this run. Pass "" to ignore TURNKEEPER_TOKEN."""
    tls_ca: str | os.PathLike[str] | None
    """A PEM file of the authorities to trust. The default is gRPC's own list."""
    tls_cert: str | os.PathLike[str] | None
    tls_key: str | os.PathLike[str] | None
    connect_timeout: float | None
    """Seconds for which a call tries to reach a server that has never been reached. Default 2."""
    patience: float | None
    """Seconds for which a call is retried through an outage. The default is without end."""


class Endpoint:
    def __init__(self, address: str | None, **options: Unpack[ConnectOptions]) -> None:
        if unknown := options.keys() - ConnectOptions.__annotations__.keys():
            raise TypeError(f"connect() has no option {min(unknown)!r}")

        def setting(name: str) -> str:
            given = options.get(name)
            return (os.environ.get(f"TURNKEEPER_{name.upper()}", "") if given is None else str(given)).strip()

        listed = (address or os.environ.get("TURNKEEPER_ADDRESS", "")).replace(",", " ").split()
        self.addresses = [_normal_address(each) for each in listed or [settings.DEFAULT_ADDRESS]]
        self.namespace = setting("namespace")
        self.token = setting("token")
        self.tls_files = {name: setting(name) for name in ("tls_ca", "tls_key", "tls_cert")}
        if bool(self.tls_files["tls_key"]) != bool(self.tls_files["tls_cert"]):
            raise BadSettings("Set both TURNKEEPER_TLS_CERT and TURNKEEPER_TLS_KEY, or neither.")
        self._pems = [_read_pem(name, path) for name, path in self.tls_files.items()]
        if self.tls_files["tls_cert"]:
            _check_pair(self.tls_files["tls_cert"], self.tls_files["tls_key"])
        # A run's process does not borrow the authority of a key that happens to be in its environment.
        self._key = setting("key") if options.get("key") or not self.token else self.token
        _check_header(self._key, *((BadToken, "token") if self._key == self.token else (BadKey, "key")))
        patience = options.get("patience")
        self.patience = float("inf") if patience is None else patience
        try:
            self.connect_timeout = float(setting("connect_timeout") or min(2.0, self.patience))
        except ValueError:
            raise BadSettings("TURNKEEPER_CONNECT_TIMEOUT must be a number of seconds.") from None
        if not (self.namespace.isascii() and self.namespace.isprintable()):
            raise BadSettings(f"The namespace {self.namespace!r} is not printable ASCII.")

    def metadata(self, address: str) -> tuple[tuple[str, str], ...]:
        # The file is read afresh, since a client may start before its server has made the key.
        key = self._key or (settings.local_key() if _is_loopback(address) else "")
        _check_header(key, BadKey, "key")
        pairs = ("authorization", key and f"Bearer {key}"), ("turnkeeper-namespace", self.namespace)
        return tuple(pair for pair in pairs if pair[1])

    def channel(self, address: str, flavour: Any) -> Any:
        """A channel of `grpc` or `grpc.aio`. Only one that stays on this machine may be plaintext."""
        options = list((dict(_CHANNEL_OPTIONS) | (_IMPATIENT if self.addresses[1:] else {})).items())
        if _is_loopback(address) and not any(self._pems):
            return flavour.insecure_channel(address, options)
        return flavour.secure_channel(address, grpc.ssl_channel_credentials(*self._pems), options)

    def advice(self) -> str:
        """What to do when no server answers."""
        if all(map(_is_loopback, self.addresses)):
            return "Start one with `turnkeeper serve`, or set TURNKEEPER_ADDRESS."
        return "Check TURNKEEPER_ADDRESS. A server on another machine needs TLS: see TURNKEEPER_TLS_CA."


def _normal_address(address: str) -> str:
    if address.startswith("unix:"):
        return address
    match = re.fullmatch(r"(?:(?:grpc|http)://)?(\[[0-9A-Fa-f:.]+\]|[\w.-]*)(?::(\d{1,5}))?/?", address)
    if not match or not 0 < int(match[2] or 1) < 65536 or match[1].isdigit():
        raise BadSettings(f"The address {address!r} is not HOST:PORT, such as {settings.DEFAULT_ADDRESS}.")
    host, port = settings.DEFAULT_ADDRESS.split(":")
    return f"{match[1].lower() or host}:{match[2] or port}"


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0]
    if host in ("localhost", "[::1]") or address.startswith("unix:"):
        return True
    try:
        return socket.inet_pton(socket.AF_INET, host)[0] == 127
    except OSError:
        return False


def _check_header(secret: str, refusal: type[Refused], noun: str) -> None:
    if not (secret.isascii() and secret.isprintable() and len(secret) < 4096):
        raise refusal(
            f"The {noun} is garbled: no {noun} looks like that. Pass it exactly as it was given out."
        )


def _check_pair(cert: str, key: str) -> None:
    """gRPC would report a pair that it cannot use as an outage, which is retried without end."""
    import ssl

    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_cert_chain(os.path.expanduser(cert), os.path.expanduser(key), password="")
    except OSError as error:
        raise BadSettings(f"Cannot use TURNKEEPER_TLS_CERT and TURNKEEPER_TLS_KEY: {error}.") from None


def _read_pem(name: str, path: str) -> bytes | None:
    if not path:
        return None
    try:
        with open(os.path.expanduser(path), "rb") as file:
            pem = file.read().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise BadSettings(f"Cannot read {path} (TURNKEEPER_{name.upper()}): {error.strerror}.") from None
    if b"-----BEGIN" not in pem:
        raise BadSettings(f"{path} (TURNKEEPER_{name.upper()}) is not a PEM file.")
    return pem
