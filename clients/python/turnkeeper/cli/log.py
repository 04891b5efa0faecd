"""`log`: the events, one on each line."""

from __future__ import annotations

import json
import time
from typing import TYPE_CHECKING, Any

import click

from turnkeeper._results import words
from turnkeeper.cli.invocation import command, connect
from turnkeeper.cli.terminal import print_json, show
from turnkeeper.v1 import keeper_pb2

if TYPE_CHECKING:
    from collections.abc import Iterator

    from turnkeeper import sync
    from turnkeeper.v1.events_pb2 import Event

# Bookkeeping that `--json` has and a reader can do without.
_UNSAID = {"request", "request_id", "lease", "lease_seconds", "trace_id", "parent_span", "trace_started_at"}
_UNSAID |= {"lineage", "address", "key_ttl_seconds", "attempts", "lane"}

_POSITION = click.IntRange(0, 2**62)


@command()
@click.argument("dispatches", nargs=-1, metavar="[DISPATCH]...")
@click.option(
    "--after", type=_POSITION, default=0, metavar="POSITION", help="Only events above this position."
)
@click.option("--last", "-n", type=_POSITION, metavar="N", help="Only the last N events so far.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they happen.")
def log(dispatches: tuple[str, ...], after: int, last: int | None, follow: bool, as_json: bool) -> None:
    """Print the log, or the events of some dispatches."""
    keeper = connect(waits=follow)
    wanted = [name.strip().partition(".")[0] for name in dispatches]  # A run's id starts with its dispatch's.
    for event in _events(keeper, wanted, after, last, follow):
        if as_json:
            print_json(event)
        else:
            show(describe(event))


def _events(
    keeper: sync.Keeper, dispatches: list[str], after: int, last: int | None, follow: bool
) -> Iterator[Event]:
    head = keeper.call(keeper_pb2.ListEventsRequest(page_size=1)).head
    chosen = {"dispatches": dispatches, "before": head + 1}
    if last is not None:
        yield from reversed(keeper.events(limit=last, after=after, newest_first=True, **chosen))
    while last is None and (page := keeper.events(limit=1000, after=after, **chosen)):
        yield from page
        after = page[-1].position
    if follow:
        yield from (
            each for each in keeper.watch(max(head, after)) if not dispatches or each.dispatch in dispatches
        )


def describe(event: Event) -> str:
    """One line for any kind of event, from its descriptor, so that a new kind needs nothing here."""
    kind = event.WhichOneof("kind")
    facts = " ".join(_facts(getattr(event, kind))) if kind else ""
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.at // 1_000_000))
    when += f".{event.at // 1000 % 1000:03}"
    return f"{event.position:>6} {when} {event.dispatch or '-'} {kind or '?'} {facts}"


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
