"""A real Jaeger v2 on loopback, and its query API."""

import json
import subprocess
from contextlib import contextmanager

import requests

from bench.processes import free_addresses, listening
from scripts.build_jaeger import built
from tests.support.server import clean_environment
from tests.support.waiting import until


class Jaeger:
    """Its addresses are known before it runs."""

    def __init__(self, folder):
        self.folder = folder
        self.grpc, self.http, self.query, self._query_grpc = free_addresses(4)

    @contextmanager
    def running(self):
        settings = {
            "service": {
                "extensions": ["jaeger_storage", "jaeger_query"],
                "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
                "telemetry": {"metrics": {"level": "none"}},
            },
            "extensions": {
                "jaeger_storage": {"backends": {"store": {"memory": {"max_traces": 10_000}}}},
                "jaeger_query": {
                    "storage": {"traces": "store"},
                    "http": {"endpoint": self.query},
                    "grpc": {"endpoint": self._query_grpc},
                },
            },
            "receivers": {
                "otlp": {"protocols": {"grpc": {"endpoint": self.grpc}, "http": {"endpoint": self.http}}}
            },
            "exporters": {"jaeger_storage_exporter": {"trace_storage": "store"}},
        }
        environment = clean_environment()
        log = self.folder / "jaeger.log"
        command = [built(), "--config", "yaml:" + json.dumps(settings)]
        with log.open("w") as output, subprocess.Popen(command, env=environment, stderr=output) as process:
            try:
                until(
                    lambda: (
                        process.poll() is not None or all(map(listening, (self.query, self.grpc, self.http)))
                    )
                )
                assert process.poll() is None, log.read_text()
                yield self
            finally:
                process.kill()

    def search(self, tags=None):
        """The traces that have a span with all of these tags, as lists of spans by trace id."""
        asked = {"service": "turnkeeper", "tags": json.dumps(tags or {}), "limit": 1000}
        answer = requests.get(f"http://{self.query}/api/traces", asked, timeout=30)
        answer.raise_for_status()
        return {
            trace["traceID"]: sorted(map(_plain, trace["spans"]), key=lambda span: span["id"])
            for trace in answer.json()["data"]
        }


def _plain(span):
    return {
        "id": span["spanID"],
        "name": span["operationName"],
        "times": (span["startTime"], span["duration"]),
        "references": sorted(
            (each["refType"], each["traceID"], each["spanID"]) for each in span["references"]
        ),
    } | {tag["key"]: tag["value"] for tag in span["tags"]}
