"""TLS for callers, and between servers."""

import codecs
import logging
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import grpc

logger = logging.getLogger(__name__)


class BadCertificate(Exception):
    pass


@dataclass(frozen=True)
class Tls:
    cert: Path
    key: Path
    # The authorities of callers' certificates. With this, each caller must show one.
    client_ca: Path | None = None
    # The authorities of the other servers' certificates, and the name in them if that is not their address.
    ca: Path | None = None
    name: str | None = None

    def check(self) -> None:
        """gRPC itself would say only that it cannot bind, or fail each handshake."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

        def encrypted() -> NoReturn:
            raise BadCertificate(f"{self.key} has a passphrase. Give the key without one.")

        try:
            context.load_cert_chain(self.cert, self.key, encrypted)
        except OSError as error:
            raise BadCertificate(
                f"{self.cert} and {self.key} are not a certificate and its key, in PEM: {error}"
            ) from None
        for authorities in filter(None, (self.ca, self.client_ca)):
            try:
                context.load_verify_locations(authorities)
            except OSError as error:
                raise BadCertificate(f"{authorities} holds no certificate in PEM: {error}") from None

    def _contents(self) -> tuple[bytes, bytes, bytes | None]:
        return _read(self.key), _read(self.cert), _read(self.client_ca) if self.client_ca else None

    def server_credentials(self) -> grpc.ServerCredentials:
        """The files are read for each new connection, so a renewed certificate needs no restart."""
        seen = self._contents()

        def configuration() -> grpc.ServerCertificateConfiguration:
            return grpc.ssl_server_certificate_configuration([seen[:2]], seen[2])

        def renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal seen
            try:
                if seen == (seen := self._contents()):
                    return None
                self.check()
            except (OSError, BadCertificate) as error:
                logger.warning("The last good certificate stays in use. %s", error)
                return None
            return configuration()

        return grpc.dynamic_ssl_server_credentials(configuration(), renewed, bool(self.client_ca))  # type: ignore[arg-type]

    def channel_credentials(self) -> grpc.ChannelCredentials:
        key, cert, _ = self._contents()
        return grpc.ssl_channel_credentials(_read(self.ca) if self.ca else None, key, cert)


def _read(path: Path) -> bytes:
    return path.read_bytes().removeprefix(codecs.BOM_UTF8)
