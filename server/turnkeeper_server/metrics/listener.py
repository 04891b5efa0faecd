"""The HTTP listener for Prometheus, and for probes that cannot speak gRPC."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from socketserver import ThreadingTCPServer

from prometheus_client import MetricsHandler


@contextmanager
def listening(address: str, is_healthy: Callable[[], bool]) -> Iterator[int]:
    """Yields the port."""
    host, _, port = address.rpartition(":")

    class Handler(MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                return super().do_GET()
            if path == "/healthz":
                self.send_response(HTTPStatus.OK if is_healthy() else HTTPStatus.SERVICE_UNAVAILABLE)
            else:
                self.send_response(HTTPStatus.NOT_FOUND)
            self.send_header("Content-Length", "0")
            self.end_headers()

    class Listener(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, request: object, client_address: object) -> None:
            """A scraper that hangs up is no news."""

    with Listener((host.strip("[]"), int(port)), Handler) as listener:
        threading.Thread(target=listener.serve_forever, name="metrics", daemon=True).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()
