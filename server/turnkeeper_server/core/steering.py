"""Messages that join another dispatch's run: steers and reports."""

from collections.abc import Iterable

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import outcomes
from .inbox import Inbox, is_steerable
from .rows import COMPLETED, PENDING, Dispatch
from .state import State

# More are offered as these are acknowledged.
_OFFERED_AT_ONCE = 100


def offer(state: State, inbox: Inbox) -> None:
    host = inbox.running
    assert host and host.run
    # Nothing else would ever read the messages of an agent that only enters.
    pool = inbox.pending if host.lease and host.agent not in state.servers else inbox.steers
    if not pool or host.run.stop_reason:
        return
    chosen: list[str] = []
    for id in pool:
        if len(inbox.offered) + len(chosen) >= _OFFERED_AT_ONCE:
            break
        guest = inbox.members[id]
        if is_steerable(guest) and guest.run is None:
            chosen.append(id)
    for id in chosen:
        state.emit(ev.Offered(dispatch=id, run=host.run.id))


def offered_to(state: State, host: Dispatch) -> list[Dispatch]:
    inbox = state.live.inboxes[host.session]
    return [inbox.members[id] for id in inbox.offered]


def has_word_from_person(state: State, d: Dispatch) -> bool:
    inbox = state.live.inboxes[d.session]
    return any(inbox.members[id].origin == pb.ORIGIN_USER for id in inbox.steers[:_OFFERED_AT_ONCE])


def unpark_for(state: State, word: Dispatch) -> None:
    """A person's steer starts the hops again, so it also wakes what was parked while it waited."""
    for d in in_order(d for d in state.live.parked.values() if d.session == word.session and d.run):
        state.emit(ev.Unheld(dispatch=d.id, what=pb.BLOCKER_KIND_PARKED, by=word.key_name))


def consume(state: State, d: Dispatch, run: str) -> None:
    state.emit(ev.Consumed(dispatch=d.id, run=run))


def in_order(dispatches: Iterable[Dispatch]) -> list[Dispatch]:
    return sorted(dispatches, key=lambda d: d.id)


def reports_on(state: State, reader: Dispatch, callee: str) -> list[Dispatch]:
    reports = state.live.reports.of(reader.id)
    return in_order(report for report in reports.values() if report.cause == callee) if reports else []


def consume_reports(state: State, reader: Dispatch, callee: str) -> None:
    assert reader.run
    for report in reports_on(state, reader, callee):
        if report.state == PENDING:
            consume(state, report, reader.run.id)


def requeue(state: State, session: str) -> None:
    """The session's run has ended, so what it did not acknowledge is queued in its old place."""
    inbox = state.live.inboxes.get(session)
    for id in list(inbox.offered) if inbox else ():
        state.emit(ev.Requeued(dispatch=id))


def part_with_guests(state: State, host: Dispatch) -> None:
    """What a finished dispatch took in ends as it did. Reports that it never read are queued."""
    reason = "" if host.state == COMPLETED else f"It was taken in by {host.id}, which did not complete."
    for guest in in_order(state.live.guests.of(host.id).values()):
        outcomes.finish(state, guest, host.state, reason, by=host.ended_by, quiet=host.quiet)
    for report in in_order(state.live.reports.of(host.id).values()):
        state.emit(ev.Unheld(dispatch=report.id, what=pb.BLOCKER_KIND_REPORT))
