"""Sending spans by OTLP.

The SDK's exporters take only the SDK's spans, which cost several times what a whole turn's spans cost here.
"""

import gzip
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import requests
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.util.re import parse_env_headers

from ..replay.logs import Log
from . import settings
from .spans import Tracer

logger = logging.getLogger(__name__)

_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_REQUEST_BYTES = 1024 * 1024
_TIMEOUT_SECONDS = 10


class NotAccepted(Exception):
    pass


class Collector:
    def __init__(self, endpoint: settings.Endpoint) -> None:
        self._endpoint = endpoint
        self._headers = dict(parse_env_headers(settings.option("traces", "HEADERS"), liberal=True))
        self._gzip = settings.option("traces", "COMPRESSION").lower() == "gzip"
        milliseconds = settings.option("traces", "TIMEOUT")
        self._timeout = int(milliseconds) / 1000 if milliseconds.isdecimal() else 0
        # Python's own exporters read it as seconds, so it may lengthen the wait but not shorten it.
        self._timeout = max(self._timeout, _TIMEOUT_SECONDS)
        self._files = [
            settings.option("traces", n) for n in ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE")
        ]
        self._post: Callable[[bytes], bytes] | None = None

    def send(self, log: Log, tracer: Tracer, after: int, until: int) -> Iterator[tuple[int, int]]:
        """Yields each position up to which the spans have been accepted, and how many more that is."""
        for events in log.rows(after, until):
            tracer.trace(events)
            position = events[-1].position
            if tracer.size >= _REQUEST_BYTES or position == until:
                request, count = tracer.take()
                yield position, count - self._export(request.SerializeToString()) if count else 0

    def probe(self) -> None:
        self._export(b"")

    def _export(self, data: bytes) -> int:
        """Returns the number of spans that the collector rejected for good."""
        try:
            self._post = self._post or (self._over_grpc() if self._endpoint.grpc else self._over_http())
            answer = self._post(data)
        except grpc.RpcError as error:
            self._post = None  # A new channel connects at once, where this one would back off for minutes.
            raise self._not_accepted(error.code().name) from None
        except requests.RequestException as error:
            raise self._not_accepted(type(error).__name__) from None
        except OSError as error:
            raise self._not_accepted(str(error)) from None
        with suppress(DecodeError):
            partial = otlp.ExportTraceServiceResponse.FromString(answer).partial_success
            if partial.rejected_spans:
                logger.warning(
                    "The collector rejected %d spans: %r", partial.rejected_spans, partial.error_message
                )
            return partial.rejected_spans
        raise self._not_accepted("its answer is not OTLP")

    def _not_accepted(self, why: str) -> NotAccepted:
        protocol = "grpc" if self._endpoint.grpc else "http/protobuf"
        return NotAccepted(f"The collector at {self._endpoint.shown} takes no spans by {protocol} ({why}).")

    def _over_http(self) -> Callable[[bytes], bytes]:
        authority, key, certificate = self._files
        session = requests.Session()
        session.headers.update(self._headers | {"Content-Type": "application/x-protobuf"})
        if self._gzip:
            session.headers["Content-Encoding"] = "gzip"
        if certificate:
            session.cert = (certificate, key) if key else certificate

        def post(data: bytes) -> bytes:
            answer = session.post(
                self._endpoint.url,
                gzip.compress(data, 1) if self._gzip else data,
                timeout=self._timeout,
                verify=authority or True,
                # Following one would turn this into a GET, and take a sign-in page for success.
                allow_redirects=False,
            )
            if not 200 <= answer.status_code < 300:
                raise self._not_accepted(f"HTTP {answer.status_code}")
            return b"" if "json" in answer.headers.get("Content-Type", "") else answer.content

        return post

    def _over_grpc(self) -> Callable[[bytes], bytes]:
        parts = urlsplit(self._endpoint.url)
        options = [("grpc.use_local_subchannel_pool", 1)]
        compression = grpc.Compression.Gzip if self._gzip else None
        if parts.scheme == "https":
            pems = (Path(file).read_bytes() if file else None for file in self._files)
            channel = grpc.secure_channel(
                parts.netloc, grpc.ssl_channel_credentials(*pems), options, compression
            )
        else:
            channel = grpc.insecure_channel(parts.netloc, options, compression)
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_METHOD)
        return lambda data: call(data, timeout=self._timeout, metadata=tuple(self._headers.items()))
