"""The GetStatistics and Diagnose calls."""

import shlex
import time
from collections.abc import Iterator

from turnkeeper.v1 import forensics_pb2 as api

from ..core import census
from ..core.rows import PENDING
from ..core.state import State, Ticket
from ..store import followers, health, log, projections
from ..tracing import settings
from ..why.words import name
from .scope import Scope

FINE, WARNING, FAULT = api.SEVERITY_FINE, api.SEVERITY_WARNING, api.SEVERITY_FAULT

_SKEW_SECONDS = 5
_LONG_TRANSACTION_SECONDS = 600
_LAG_SECONDS = 60
_AGENTS_NAMED = 5


def _finding(severity: int, sentence: str, advice: str = "", command: str = "") -> api.Finding:
    return api.Finding(severity=severity, sentence=sentence, advice=advice, command=command)


async def get_statistics(scope: Scope, request: object = None) -> api.GetStatisticsResponse:
    database, namespace = scope.database, scope.writer.id
    statistics = await scope.decide(census.statistics)
    statistics.unknown_effects = await health.unknown_effects(database, namespace)
    if settings.configured("traces"):
        traced, _ = await followers.place(database, namespace)
        statistics.follower_lag = max(0, statistics.head - traced)
        for event in await log.events(database, namespace, 1, after=traced):
            statistics.oldest_untraced_at = event.at
    return statistics


async def diagnose(scope: Scope, request: api.DiagnoseRequest) -> api.DiagnoseResponse:
    statistics = await get_statistics(scope)
    findings = [*of_postgres(await health.fitness(scope.database))]
    findings.append(await _of_tracing(scope, statistics))
    for effect in await projections.unknown_effects(scope.database, scope.writer.id, "", 1):
        sentence = f"Unknown effects: {statistics.unknown_effects:,}. None is run again until someone says."
        findings.append(
            _finding(WARNING, sentence, "Start with this one.", f"turnkeeper why {shlex.quote(effect)}")
        )

    def of_work(state: State, ticket: Ticket, _: None) -> api.DiagnoseResponse:
        return api.DiagnoseResponse(findings=[*findings, *_of_work(state, statistics)], at=state.now)

    return await scope.decide(of_work)


def of_postgres(postgres: health.Fitness) -> Iterator[api.Finding]:
    for setting in "fsync", "full_page_writes":
        if not getattr(postgres, setting):
            yield _finding(
                FAULT,
                f"Postgres runs with `{setting}` off, so a power cut can lose or damage answered work.",
                f"Run `alter system set {setting} = on; select pg_reload_conf();` in Postgres.",
            )
    if postgres.fsync and postgres.full_page_writes:
        yield _finding(
            FINE, f"Postgres {postgres.major} writes each commit to the disk before it is answered."
        )
    if postgres.standbys and not postgres.synchronous:
        yield _finding(
            WARNING,
            "Postgres replicates asynchronously, so a failover can lose answered work.",
            "Name a standby in `synchronous_standby_names`.",
        )
    if not postgres.append_only:
        yield _finding(
            FAULT,
            "The trigger that keeps the log append-only is off or gone.",
            "Run `alter table turnkeeper.events enable trigger append_only;`, then check the log.",
            "turnkeeper verify",
        )
    if not postgres.autovacuum:
        yield _finding(
            WARNING,
            "Postgres runs with `autovacuum` off, so the projections grow and slow down without end.",
            "Run `alter system set autovacuum = on; select pg_reload_conf();` in Postgres.",
        )
    if (seconds := postgres.longest_transaction_seconds) > _LONG_TRANSACTION_SECONDS:
        yield _finding(
            WARNING,
            f"A transaction has been open for {seconds / 60:.0f} minutes, so Postgres cannot clean up.",
            "Find it in `pg_stat_activity`, and end it.",
        )
    if (skew := abs(postgres.at / 1e6 - time.time())) > _SKEW_SECONDS:
        yield _finding(
            WARNING,
            f"The clocks of the server and of Postgres are {skew:.0f} seconds apart.",
            "Run NTP on both hosts.",
        )


async def _of_tracing(scope: Scope, statistics: api.GetStatisticsResponse) -> api.Finding:
    collector = settings.configured("traces")
    if collector is None:
        return _finding(
            FINE, "Traces are not exported. OTEL_EXPORTER_OTLP_TRACES_ENDPOINT would turn that on."
        )
    _, trouble = await followers.place(scope.database, scope.writer.id)
    lag = statistics.follower_lag
    if lag and (trouble or time.time() - statistics.oldest_untraced_at / 1e6 > _LAG_SECONDS):
        return _finding(
            WARNING,
            f"{lag:,} events have yet to be exported as spans. None is lost. {trouble}".strip(),
            "Start the collector, or check the server's OTEL_EXPORTER_OTLP_* variables: "
            "gRPC is usually on port 4317, and HTTP on 4318.",
        )
    return _finding(FINE, f"Traces go to {collector.shown}.")


def _of_work(state: State, statistics: api.GetStatisticsResponse) -> Iterator[api.Finding]:
    findings: list[api.Finding] = []
    for agent in sorted(state.live.by_agent.keys() - state.servers.keys()):
        pending = sum(d.state == PENDING and not d.lease for d in state.live.by_agent[agent].values())
        if pending and len(findings) < _AGENTS_NAMED:
            sentence = f"No worker serves {name(agent)}, which has {pending:,} pending."
            command = f"turnkeeper work {shlex.quote(agent)} -- CMD"
            findings.append(_finding(WARNING, sentence, "Start one.", command))
    if parked := next(iter(state.live.parked), ""):
        sentence = (
            f"Parked dispatches: {statistics.parked:,}. Their chains of messages passed the hop budget."
        )
        findings.append(
            _finding(WARNING, sentence, "See whether this is a loop.", f"turnkeeper why {parked}")
        )
    if statistics.silent_runs:
        sentence = f"Silent runs: {statistics.silent_runs:,}. They are alive, but show no progress."
        findings.append(
            _finding(WARNING, sentence, "See which, and cancel any that is stuck.", "turnkeeper ps")
        )
    yield from findings or [
        _finding(FINE, f"In {state.namespace}, all pending work has a worker and no run is silent.")
    ]
