"""An OTLP endpoint over HTTP that keeps what it is sent, and can be told to refuse."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def spans_in(request):
    return [span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans]


def tags(span):
    return {attribute.key: attribute.value.string_value for attribute in span.attributes}


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.refused, self.posts = 200, 0, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *raised):
        self.shutdown()
        self.server_close()

    def bodies(self, signal):
        return [body for path, _, body in self.posts[:] if path == f"/v1/{signal}"]

    def spans(self, name=""):
        requests = map(ExportTraceServiceRequest.FromString, self.bodies("traces"))
        return [span for request in requests for span in spans_in(request) if span.name.startswith(name)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        if status == 200:
            self.server.posts.append((self.path, self.headers, body))
        else:
            self.server.refused += 1
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *said):
        pass
