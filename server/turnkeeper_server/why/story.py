"""Gathering a story: the matched work, what caused it, what it caused, and who stood in its way."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..core import ids, topics
from ..core.rows import Dispatch
from ..events import kinds as ev
from ..store import log
from .search import Match, Search

STEPS = 300
_CAUSES = 8
_REFUSALS = 200


@dataclass(slots=True)
class Story:
    # Those that it is about, newest first.
    members: list[Dispatch]
    # Oldest first.
    events: list[ev.Event]


async def gather(search: Search, matches: list[Match], open_work: list[str]) -> Story:
    """`open_work` is unfinished work that matches, which is told however old it is."""
    leads = [event for match in matches for event in await search.leads(match)]
    leads.sort(key=lambda event: -event.position)
    # The opening of a session is filed under the dispatch that caused it, which is not the subject.
    named = (event.dispatch for event in leads if not isinstance(event, ev.SessionOpened))
    wanted = _distinct([*(id for match in matches for id in match.dispatches), *open_work, *named])
    search.cut_short |= len(wanted) > search.limit
    members = await _rows(search, wanted[: search.limit])

    most, frontier = 2 * search.limit, members
    while frontier and len(members) < most:
        known = {d.id for d in members}
        callees = _distinct(c.callee for d in frontier for c in search.rows.calls(d) if c.callee not in known)
        search.cut_short |= len(members) + len(callees) > most
        frontier = await _rows(search, callees[: most - len(members)])
        members = members + frontier

    own = {d.id for d in members}
    events = await _events_of(search, own)
    events += [event for event in leads if not event.dispatch or isinstance(event, ev.SessionOpened)]
    if events:
        events += await _refusals_for(search, members, events)
    background = await _causes(search, members, {party for event in events for party in parties(event)})
    for d in background:
        events += await _first_event(search, d)
    await _rows(search, _distinct(party for event in events for party in parties(event)))
    ordered = sorted({event.position: event for event in events}.values(), key=lambda event: event.position)
    return Story(sorted(members, key=lambda d: d.id, reverse=True), ordered)


def parties(event: ev.Event) -> list[str]:
    """The dispatches that an event's sentence may name."""
    match event:
        case (
            ev.Refused(other=other)
            | ev.OutcomeRouted(callee=other)
            | ev.Consumed(run=other)
            | ev.Offered(run=other)
        ):
            named = [event.dispatch, other]
        case _:
            named = [event.dispatch]
    return [id for id in map(ids.dispatch_of, named) if ids.is_dispatch(id)]


def _distinct(dispatches: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, dispatches)))


async def _rows(search: Search, dispatches: list[str]) -> list[Dispatch]:
    table = search.rows.dispatches
    await search.fetch(table.prefix + id for id in dispatches if id not in table)
    return [d for id in dispatches if (d := table[id])]


async def _events_of(search: Search, dispatches: set[str]) -> list[ev.Event]:
    if not dispatches:
        return []
    # Not every event makes a step.
    most = 2 * STEPS
    events = await log.events(
        search.database, search.namespace, most + 1, newest_first=True, dispatches=list(dispatches)
    )
    search.cut_short |= len(events) > most
    return events[:most]


async def _first_event(search: Search, d: Dispatch) -> list[ev.Event]:
    return await log.events(search.database, search.namespace, 1, dispatches=[d.id])


async def _refusals_for(search: Search, members: list[Dispatch], events: list[ev.Event]) -> list[ev.Event]:
    """A refusal is filed under whoever was refused, and belongs in the other party's story too."""
    positions = [event.position for event in events]
    before = log.END if any(d.is_open() for d in members) else max(positions)
    own = {d.id for d in members}
    refusals = await search.on_topic(topics.REFUSED, _REFUSALS, min(positions), before)
    return [
        event for event in refusals if isinstance(event, ev.Refused) and ids.dispatch_of(event.other) in own
    ]


async def _causes(search: Search, members: list[Dispatch], named: set[str]) -> list[Dispatch]:
    """The other parties, and the chain of causes as far as it is short, and then its root."""
    known = {d.id for d in members}
    found = await _rows(search, sorted(named - known, reverse=True)[: search.limit])
    known |= named
    frontier = members
    for step in range(_CAUSES + 1):
        earlier = _distinct(d.cause if step < _CAUSES else d.root for d in frontier)
        frontier = await _rows(
            search, [id for id in earlier if id not in known][: 2 * search.limit - len(found)]
        )
        known.update(earlier)
        found += frontier
    return found
