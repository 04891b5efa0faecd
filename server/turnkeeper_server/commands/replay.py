"""`turnkeeper replay`. Its imports are late, so that `turnkeeper --help` does not load the server."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from turnkeeper import TurnkeeperError
from turnkeeper.cli.invocation import command
from turnkeeper.cli.moments import MOMENT, Moment, clock, progress
from turnkeeper.cli.terminal import print_json, print_table, show

from .database import chosen_namespace, connected, database_options, opened_log, showing_progress

if TYPE_CHECKING:
    from turnkeeper.v1.forensics_pb2 import Replayed

    from ..replay.logs import Log

_ROWS = 50


@command()
@click.argument("export", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--at", "--until", "until", type=MOMENT, help="Stop here, and not at the end of the log.")
@click.option("--rebuild", is_flag=True, help="Replace the projections with the replay. The server may run.")
@click.option("--restore", is_flag=True, help="Put EXPORT into a database in which its namespace is empty.")
@click.option(
    "--otlp",
    metavar="[URL]",
    is_flag=False,
    flag_value="",
    help="Send the spans to this collector, or to the one that the OTEL_* variables name.",
)
@click.option("--since", type=MOMENT, help="With --otlp: start here.")
@database_options
def replay(
    export: Path | None,
    until: Moment | None,
    rebuild: bool,
    restore: bool,
    otlp: str | None,
    since: Moment | None,
    database_url: str | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """Replay a log, from the database or from an EXPORT of `turnkeeper log`, with no server.

    By default it shows what was open at the end, or --at a position or a time.
    """
    from ..replay.logs import Difference

    for misuse, problem in (
        (rebuild + restore + (otlp is not None) > 1, "Give only one of --rebuild, --restore and --otlp."),
        (restore and not export, "--restore needs a file from `turnkeeper log --export`."),
        (rebuild and export, "--rebuild works on the database's own log. For a file, use --restore."),
        ((rebuild or restore) and until, "--rebuild and --restore take the whole log. Leave out --at."),
        (since and otlp is None, "--since goes with --otlp. The state at a moment is --at."),
    ):
        if misuse:
            raise click.UsageError(problem)
    try:
        with opened_log(export, database_url, namespace, migrate=rebuild) as log:
            last = until.last_up_to(log.head(), log.time_of) if until else log.head()
            if otlp is not None:
                result = _send(log, otlp, since.last_before(last, log.time_of) if since else 0, last)
            elif rebuild:
                result = _rebuild(log)
            elif restore:
                result = _restore(log, database_url, chosen_namespace(namespace, log.name))
            else:
                result = _state_at(log, last)
    except Difference as difference:
        raise TurnkeeperError(f"{difference} The replay stops there, and no database was changed.") from None
    if as_json:
        print_json(result)
    elif otlp is not None:
        show(f"Sent {result.spans:,} spans of {result.namespace}, up to position {result.position}.")
    elif rebuild or restore:
        done = "Restored" if restore else "Rebuilt the projections of"
        show(f"{done} {result.namespace}: {result.position:,} events.")
    else:
        _show_state(result)


def _state_at(log: "Log", last: int) -> "Replayed":
    from ..replay.replica import Replica

    replica = Replica(log)
    with showing_progress("Replaying", last) as observer:
        replica.advance(last, observer)
    return replica.view()


def _rebuild(log: "Log") -> "Replayed":
    from ..replay.logs import StoredLog
    from ..replay.rebuild import rebuild

    assert isinstance(log, StoredLog)
    with showing_progress("Rebuilding", log.head()) as observer:
        return rebuild(log, observer).view()


def _restore(log: "Log", url: str | None, name: str) -> "Replayed":
    from ..api.tenancy import NAMESPACE_NAME
    from ..replay.logs import ExportedLog
    from ..replay.rebuild import restore

    assert isinstance(log, ExportedLog)
    if not NAMESPACE_NAME.fullmatch(name):
        raise click.UsageError(f"{name!r} is no namespace. Use up to 63 letters, digits, `_` and `-`.")
    with (
        connected(url, migrate=True, create=True) as connection,
        showing_progress("Restoring", log.head()) as observer,
    ):
        return restore(log, connection, name, observer).view()


def _send(log: "Log", url: str, after: int, last: int) -> "Replayed":
    from turnkeeper.v1.forensics_pb2 import Replayed

    from ..tracing import settings
    from ..tracing.collector import Collector, NotAccepted
    from ..tracing.spans import Tracer

    try:
        endpoint = settings.endpoint("traces", url) if url else settings.configured("traces")
    except settings.BadSetting as error:
        raise click.UsageError(str(error)) from None
    if endpoint is None:
        raise click.UsageError("Name the collector: --otlp http://localhost:4318.")
    result = Replayed(namespace=log.name, position=after)
    tracer = Tracer(log.name, settings.resource().items(), log.events_of)
    try:
        with progress("Sending", last - after) as reach:
            for result.position, count in Collector(endpoint).send(log, tracer, after, last):
                result.spans += count
                reach(result.position - after)
    except NotAccepted as error:
        raise TurnkeeperError(f"{error} Once it does, go on with --since {result.position + 1}.") from None
    return result


def _show_state(state: "Replayed") -> None:
    from turnkeeper.v1 import types_pb2 as pb

    from ..why.words import word

    when = f", {clock(state.at)}" if state.at else ""
    show(f"{state.namespace} at position {state.position}{when}. Open dispatches: {len(state.dispatches):,}.")
    dispatches = [
        (
            d.receipt.dispatch,
            d.receipt.agent,
            word(pb.DispatchState, d.receipt.state),
            d.message.provenance.source_agent or word(pb.Origin, d.message.provenance.kind),
            d.work.key or "-",
            d.run.id if d.run.id and not d.run.end else "-",
            ", ".join(hold.target for hold in d.run.holds) or "-",
        )
        for d in state.dispatches
    ]
    effects = [(e.id, e.agent, word(pb.EffectState, e.state), e.target or "-") for e in state.effects]
    for heading, rows in (
        (("DISPATCH", "AGENT", "STATE", "FROM", "KEY", "RUN", "HOLDS"), dispatches),
        (("EFFECT", "AGENT", "STATE", "TARGET"), effects),
    ):
        if rows:
            show()
            print_table(heading, rows[:_ROWS])
        if len(rows) > _ROWS:
            show(f"… and {len(rows) - _ROWS:,} more, which --json has.")
