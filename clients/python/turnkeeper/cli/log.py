"""`log`: the events, one on each line or all in a file."""

from __future__ import annotations

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnkeeper._errors import TurnkeeperError
from turnkeeper._results import words
from turnkeeper.cli.filters import Filter
from turnkeeper.cli.invocation import command, connect
from turnkeeper.cli.moments import MOMENT, Moment, clock, progress
from turnkeeper.cli.terminal import print_json, say, show
from turnkeeper.v1 import keeper_pb2
from turnkeeper.v1.events_pb2 import Event

if TYPE_CHECKING:
    from collections.abc import Iterator

    from turnkeeper import sync

# Bookkeeping that `--json` has and a reader can do without.
_UNSAID = {"request", "request_id", "lease", "lease_seconds", "trace_id", "parent_span", "trace_started_at"}
_UNSAID |= {"lineage", "address", "key_ttl_seconds", "attempts", "lane"}

_POSITION = click.IntRange(0, 2**62)
_KINDS = [field.name for field in Event.DESCRIPTOR.oneofs_by_name["kind"].fields]


@command()
@click.argument("dispatches", nargs=-1, metavar="[DISPATCH]...")
@click.option("--agent", help="Only this agent's events.")
@click.option("--session", metavar="ID", help="Only this session's events.")
@click.option("--key", help="Only the events of work under this key.")
@click.option("--label", metavar="K=V", help="Only the events of work, and the notes, with this label.")
@click.option("--target", help="Only events that name this target.")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(_KINDS), metavar="KIND", help="Repeatable.")
@click.option("--after", type=_POSITION, default=0, metavar="POSITION", help="Only above this position.")
@click.option("--since", type=MOMENT, help="Only from here on, such as '2026-03-01 14:05' or 2h.")
@click.option("--until", type=MOMENT, help="Only up to here.")
@click.option("--last", "-n", type=_POSITION, metavar="N", help="Only the last N events so far.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they happen.")
@click.option(
    "--export",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the whole namespace to this new file instead, for `replay` and `verify`.",
)
@click.option("--no-bodies", is_flag=True, help="With --export: leave out all that users and agents wrote.")
def log(export: Path | None, no_bodies: bool, as_json: bool, **choices: Any) -> None:
    """Print the log, follow it, or export it.

    An event is printed if it passes every filter. Each line shows its kind after its dispatch.
    """
    if export and (any(choices.values()) or choices["last"] is not None):
        raise click.UsageError(
            "An export is the whole log, or it could not be replayed. Leave out the filters."
        )
    if no_bodies and not export:
        raise click.UsageError("--no-bodies goes with --export. The printed log never has bodies.")
    if choices["follow"] and choices["until"]:
        raise click.UsageError("--follow has no end, so it does not go with --until.")
    if export:
        return _export(export.expanduser(), no_bodies, as_json)
    event = None
    for event in _events(connect(waits=choices["follow"]), **choices):
        if as_json:
            print_json(event)
        else:
            show(describe(event))
    if event is None and any(choices.values()):
        say("No event matches. DISPATCH and --session take whole ids; `turnkeeper why` finds names.")


def _events(
    keeper: sync.Keeper,
    after: int,
    since: Moment | None,
    until: Moment | None,
    last: int | None,
    follow: bool,
    **filters: Any,
) -> Iterator[Event]:
    def time_of(position: int) -> int:
        return keeper.events(limit=1, after=position - 1)[0].at

    wanted = Filter(keeper, **filters)
    head = keeper.call(keeper_pb2.ListEventsRequest(page_size=1)).head
    after = max(after, since.last_before(head, time_of) if since else 0)
    before = (until.last_up_to(head, time_of) if until else head) + 1
    if last is None:
        yield from wanted.between(after, before, newest_first=False)
    else:
        yield from reversed(list(islice(wanted.between(after, before, newest_first=True), last)))
    if follow:
        for event in keeper.watch(max(head, after)):
            yield from wanted.passing([event])


def _export(path: Path, without_bodies: bool, as_json: bool) -> None:
    from turnkeeper import exports
    from turnkeeper.v1.forensics_pb2 import ExportRequest, ExportResponse

    if path.exists():
        raise click.UsageError(f"{path} exists, and may be the only copy of something. Choose a new name.")
    keeper, request = connect(), ExportRequest(without_bodies=without_bodies)
    first = keeper.call(request)

    def pages() -> Iterator[ExportResponse]:
        yield (page := first)
        with progress("Exporting", first.head) as reach:
            while page.events and page.events[-1].position < first.head:
                request.after, request.head = page.events[-1].position, first.head
                reach(request.after)
                yield (page := keeper.call(request))

    try:
        exports.write(path, pages())
    except OSError as error:
        raise TurnkeeperError(f"Cannot write {path}: {error.strerror}.") from None
    if as_json:
        print_json(ExportResponse(namespace=first.namespace, head=first.head))
    else:
        bodies = "without" if without_bodies else "with"
        show(f"Exported {first.head:,} events of {first.namespace}, {bodies} their bodies, to {path}.")


def describe(event: Event) -> str:
    """One line for any kind of event, from its descriptor, so that a new kind needs nothing here."""
    kind = event.WhichOneof("kind")
    facts = " ".join(_facts(getattr(event, kind))) if kind else ""
    return f"{event.position:>6} {clock(event.at)} {event.dispatch or '-'} {kind or '?'} {facts}"


def _facts(message: Any) -> Iterator[str]:
    for field, value in message.ListFields():
        unsaid = field.name in _UNSAID and message.DESCRIPTOR.name != "Policy"
        if unsaid or field.type == field.TYPE_BYTES:
            continue
        if field.enum_type:
            yield f"{field.name}={words(field.enum_type).get(value, value)}"
        elif hasattr(value, "ListFields"):
            yield from _facts(value)
        elif hasattr(value, "items"):
            yield from (f"{field.name}.{_word(key)}={_word(value[key])}" for key in sorted(value))
        elif isinstance(value, (str, int, float)):
            yield f"{field.name}={_word(value)}"
        else:
            yield f"{field.name}={','.join(map(_word, value))}"


def _word(value: object) -> str:
    if isinstance(value, str) and not any(char in value for char in ' ",='):
        return value
    return json.dumps(value, ensure_ascii=False)
