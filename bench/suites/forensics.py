"""`why`, `replay` and `verify` on a long log, and the guarded turn with every span exported."""

import json
import os
import statistics
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import click
import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import turnkeeper.sync
from bench import long_log
from bench.measure import measure
from bench.processes import HOST, cpu_seconds
from bench.report import Row, hardware, medians, print_table
from bench.server import TURNKEEPER, Server, running_turnkeeper
from bench.systems import SYSTEMS, served_by
from turnkeeper.v1.forensics_pb2 import GetStatisticsRequest, WhyRequest

_PARTS = ("why", "replay", "verify", "traces")
_SAMPLES = 15
_TRACED = ("admitted", "run_started", "effect_ended", "run_ended")


@click.command(context_settings={"show_default": True})
@click.option("--events", default=10_000_000, type=click.IntRange(min=10_000), help="The length of the log.")
@click.option("--only", multiple=True, type=click.Choice(_PARTS), help="Repeatable.")
@click.option(
    "--home", type=click.Path(path_type=Path), help="Keep the log here, and use it again next time."
)
@click.option("--callers", default=512, type=click.IntRange(min=1), help="For the turns with traces.")
@click.option("--seconds", default=5.0, type=click.FloatRange(min=0), help="For each round of those.")
@click.option("--rounds", default=3, type=click.IntRange(min=1))
def main(
    events: int, only: tuple[str, ...], home: Path | None, callers: int, seconds: float, rounds: int
) -> None:
    """Time `why`, `replay` and `verify` on a log of guarded turns, and turns with every span exported.

    Each turn has its own work key, and one in 50 has a ticket, a target and a commit. The last line is JSON.
    """
    print(hardware(), flush=True)
    parts = set(only or _PARTS)
    figures: dict[str, float] = {}
    if parts - {"traces"}:
        with long_log.in_home(home, events) as home, running_turnkeeper(home=home) as server:
            figures |= _on_long_log(server, parts)
    if "traces" in parts:
        figures["traced_vs_best_peer"] = _turns(callers, seconds, rounds)
    print(f"\n{json.dumps(figures)}")


def _on_long_log(server: Server, parts: set[str]) -> dict[str, float]:
    figures: dict[str, float] = {}
    with server.connect_sync() as keeper:
        head = keeper.call(GetStatisticsRequest()).head
        began = time.perf_counter()
        long_log.wait_for_index(server)
        print(f"\nThe index of names was ready {time.perf_counter() - began:.0f} s after the server.")
        if "why" in parts:
            rows = [_time_why(server, keeper, *case) for case in _questions(keeper, head)]
            print_table(
                f"Why on {head:,} events, as an SDK sees it ({_SAMPLES} questions of each kind)", rows
            )
            figures["why_worst_median_ms"] = max(round(float(row["p50 ms"]), 1) for row in rows)
    rows = []
    if "replay" in parts:
        rows += [_time_command(server, "replay", "--at", str(head // 10)), _time_command(server, "replay")]
        figures["replay_events_per_second"] = round(float(rows[-1]["events/s"]))
    if "verify" in parts:
        rows.append(_time_command(server, "verify"))
    if rows:
        print_table("Whole commands, beside the server", rows)
    return figures


def _questions(keeper: turnkeeper.sync.Keeper, head: int) -> list[tuple[str, list[str], bool]]:
    """Spread evenly over the log's age."""
    step = head // 7 // _SAMPLES // long_log.TICKET_EVERY * long_log.TICKET_EVERY
    turns = [step * n for n in range(_SAMPLES)]
    agents = [f"agent-{turn % long_log.AGENTS}" for turn in turns]
    found = [keeper.get_dispatch(long_log.key_of(t), agent=a) for t, a in zip(turns, agents, strict=True)]
    return [
        ("a dispatch id", [d.receipt.dispatch for d in found], True),
        ("the end of an id", [d.receipt.dispatch[-7:] for d in found], True),
        ("a trace id", [d.trace_id for d in found], True),
        ("a session id", [d.receipt.session for d in found], True),
        ("an agent", agents, True),
        ("a work key", [long_log.key_of(turn) for turn in turns], True),
        ("the middle of a key", [long_log.key_of(turn)[6:14] for turn in turns], True),
        ("a ticket", [long_log.ticket_of(turn) for turn in turns], True),
        ("a short commit", [long_log.commit_of(turn)[:7] for turn in turns], True),
        ("a part of every key", ["job-"] * _SAMPLES, True),
        ("nothing", [f"no-such-{turn}" for turn in turns], False),
        ("nothing, like an id", [f"{turn:07x}fffff" for turn in turns], False),
    ]


def _time_why(
    server: Server, keeper: turnkeeper.sync.Keeper, kind: str, texts: list[str], exists: bool
) -> Row:
    times, steps, spent = [], [], -sum(cpu_seconds(server.roles).values())
    for text in texts:
        began = time.perf_counter()
        story = keeper.call(WhyRequest(text=text))
        times.append((time.perf_counter() - began) * 1000)
        steps.append(len(story.steps))
        if bool(story.steps) != exists or story.unsearched:
            raise click.ClickException(f"Why gave a wrong answer for {text!r}.")
    spent += sum(cpu_seconds(server.roles).values())
    return {
        "text": kind,
        "p50 ms": statistics.median(times),
        "max ms": max(times),
        "CPU ms": spent / len(texts) * 1000,
        "steps": max(steps),
    }


def _time_command(server: Server, *arguments: str) -> Row:
    began = time.perf_counter()
    process = subprocess.Popen(
        [TURNKEEPER, *arguments, "--json"], env=server.environment, stdout=subprocess.PIPE
    )
    assert process.stdout
    answer = json.loads(process.stdout.read() or "{}")
    _, status, used = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise click.ClickException(f"{arguments[0]} failed: {answer}")
    events = int(answer.get("position") or answer["events"])
    return {
        "command": " ".join(arguments),
        "events": events,
        "events/s": events / seconds,
        "events/CPU s": events / (used.ru_utime + used.ru_stime),
        "peak MiB": used.ru_maxrss / (2**20 if psutil.MACOS else 2**10),
    }


class _Collector(ThreadingHTTPServer):
    """Decodes and counts the spans. A real collector would store them, on cores of its own."""

    spans = 0
    heard_at = 0.0


class _Handler(BaseHTTPRequestHandler):
    server: _Collector

    def do_POST(self) -> None:
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.spans += sum(len(s.spans) for r in request.resource_spans for s in r.scope_spans)
        self.server.heard_at = time.time()
        self.send_response(200)
        self.end_headers()

    def log_message(self, format: str, *arguments: object) -> None:
        pass


@contextmanager
def _collector() -> Iterator[_Collector]:
    with _Collector((HOST, 0), _Handler) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        try:
            yield collector
        finally:
            collector.shutdown()


def _traced_round(callers: int, seconds: float) -> dict[str, float]:
    """The time that the follower needs after the last turn counts against the rate."""
    with _collector() as collector:
        variables = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://{HOST}:{collector.server_port}"}
        with running_turnkeeper(variables=variables) as server, server.connect_sync() as keeper:
            children = server.roles["server"].children()
            server.roles["follower"] = next(c for c in children if "tracing.follower" in str(c.cmdline()))
            measured = measure(served_by(server), callers, seconds)
            [last] = keeper.events(limit=1, newest_first=True)
            while keeper.call(GetStatisticsRequest()).follower_lag:
                time.sleep(0.01)
            late = max(0.0, collector.heard_at - last.at / 1e6)
            kinds = Counter(str(event.WhichOneof("kind")) for event in keeper.events())
            if collector.spans < (due := sum(kinds[kind] for kind in _TRACED)):
                raise click.ClickException(f"Only {collector.spans} of {due} spans arrived.")
    rate = measured.speed["turns/s"]
    return {
        "turns/s": rate * seconds / (seconds + late) if seconds else rate,
        "s to catch up": late,
        "follower µs": measured.cpu["follower"],
        "total µs": measured.cpu["total"],
    }


def _turns(callers: int, seconds: float, rounds: int) -> float:
    measured: dict[str, list[dict[str, float]]] = {}
    for _ in range(rounds):
        measured.setdefault("turnkeeper, traced", []).append(_traced_round(callers, seconds))
        for name in "turnkeeper", "etcd", "restate":
            with SYSTEMS[name]() as system:
                one = measure(system, callers, seconds)
            measured.setdefault(name, []).append(
                {"turns/s": one.speed["turns/s"], "total µs": one.cpu["total"]}
            )
    middle = {name: medians(each) for name, each in measured.items()}
    rows: list[Row] = [{"system": name, **figures} for name, figures in middle.items()]
    print_table(
        f"Guarded turns at {callers} callers, and CPU for each (median of {rounds} x {seconds:g} s)", rows
    )
    best_peer = max(middle[name]["turns/s"] for name in ("etcd", "restate"))
    return round(middle["turnkeeper, traced"]["turns/s"] / best_peer, 2)
