"""What is measured, and the readers that take it away."""

import logging
import os
import time
from collections.abc import Callable, Mapping

from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

from turnkeeper.v1 import types_pb2 as pb
from turnkeeper.v1.forensics_pb2 import GetStatisticsResponse as Statistics

from ..tracing import settings
from ..why.words import word
from ..writer import meters

# By namespace. None for one whose writer does not answer.
Census = Callable[[], Mapping[str, Statistics | None]]

_COMMIT_BUCKETS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5]


def _age(at: int) -> float:
    return max(0.0, time.time() - at / 1e6) if at else 0.0


def _if_traced(statistics: Statistics, value: float) -> float | None:
    return value if statistics.HasField("follower_lag") else None


_GAUGES: dict[str, tuple[str, str, Callable[[Statistics], float | None]]] = {
    "runs.live": ("{run}", "Runs that hold their claims.", lambda s: s.live_runs),
    "runs.silent": ("{run}", "Live runs that show no progress.", lambda s: s.silent_runs),
    "dispatches.pending": ("{dispatch}", "Dispatches that wait to start.", lambda s: s.pending),
    "dispatches.waiting": (
        "{dispatch}",
        "Dispatches that wait for work that they joined.",
        lambda s: s.waiting,
    ),
    "dispatches.parked": ("{dispatch}", "Dispatches past the hop budget.", lambda s: s.parked),
    "oldest_pending": ("s", "The age of the oldest pending dispatch.", lambda s: _age(s.oldest_pending_at)),
    "effects.unknown": (
        "{effect}",
        "Effects that may or may not have happened.",
        lambda s: s.unknown_effects,
    ),
    "follower.backlog": (
        "{event}",
        "Events not yet exported as spans.",
        lambda s: _if_traced(s, s.follower_lag),
    ),
    "follower.lag": (
        "s",
        "The age of the oldest of them.",
        lambda s: _if_traced(s, _age(s.oldest_untraced_at)),
    ),
}


def publish(census: Census, for_prometheus: bool, collector: settings.Endpoint | None) -> None:
    """For the rest of the process. `census` is called in other threads."""
    readers = [_pusher(collector)] if collector else []
    if for_prometheus:
        from opentelemetry.exporter.prometheus import PrometheusMetricReader

        readers.append(PrometheusMetricReader())
    instance = {"service.instance.id": f"{os.uname().nodename}:{os.getpid()}"}
    # A last export at exit would have a stopping server wait for a collector that is down.
    provider = MeterProvider(readers, Resource(instance | settings.resource()), shutdown_on_exit=False)
    _instrument(provider, census)


class _SaysEachOnce(logging.Filter):
    """A collector that takes only traces, as Jaeger does, would otherwise be reported every minute."""

    def __init__(self) -> None:
        self._said: set[object] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("opentelemetry.exporter"):
            return True
        is_new = record.msg not in self._said
        self._said.add(record.msg)
        return is_new


def _pusher(collector: settings.Endpoint) -> MetricReader:
    for handler in logging.getLogger().handlers:
        handler.addFilter(_SaysEachOnce())
    if collector.grpc:
        from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter as OverGrpc

        return PeriodicExportingMetricReader(
            OverGrpc(collector.url, insecure=collector.url.startswith("http:"))
        )
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter as OverHttp

    return PeriodicExportingMetricReader(OverHttp(collector.url))


def _instrument(provider: MeterProvider, census: Census) -> None:
    meter = provider.get_meter("turnkeeper")
    latest: Mapping[str, Statistics | None] = {}

    def writers(options: CallbackOptions) -> list[Observation]:
        """The SDK asks instruments in the order of their making, so this one takes the census for all."""
        nonlocal latest
        latest = census()
        return [Observation(int(s is not None), {"namespace": name}) for name, s in latest.items()]

    def gauge(read: Callable[[Statistics], float | None]) -> Callable[[CallbackOptions], list[Observation]]:
        def observe(options: CallbackOptions) -> list[Observation]:
            values = ((name, read(s)) for name, s in latest.items() if s is not None)
            return [Observation(value, {"namespace": name}) for name, value in values if value is not None]

        return observe

    def refusals(options: CallbackOptions) -> list[Observation]:
        # Each reason from the start, or the first refusal of its kind would not show as an increase.
        reasons = filter(None, pb.Reason.values())
        return [
            Observation(meters.refusals[reason], {"reason": word(pb.Reason, reason)}) for reason in reasons
        ]

    meter.create_observable_gauge(
        "turnkeeper.writer.up", [writers], "", "1 while this server's writer answers."
    )
    for name, (unit, description, read) in _GAUGES.items():
        meter.create_observable_gauge("turnkeeper." + name, [gauge(read)], unit, description)
    meter.create_observable_counter("turnkeeper.refusals", [refusals], "{call}", "Refused calls.")
    commits = meter.create_histogram(
        "turnkeeper.commit.duration",
        "s",
        "From sending a batch of events to Postgres until it is durable.",
        explicit_bucket_boundaries_advisory=_COMMIT_BUCKETS,
    )
    meters.commit_took = lambda namespace, seconds: commits.record(seconds, {"namespace": namespace})
