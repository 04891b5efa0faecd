"""What is on its way to a worker: grants, steers, stops and notices."""

from turnkeeper.v1 import keeper_pb2 as api

from . import credentials, limits, sizes, views
from .rows import Dispatch
from .state import Lease, State, Ticket

STEER, STOP, NOTICE = "steer", "stop", "notice"
NOT_LIVE = "The server no longer counts this run as live."
# The most that an order takes apart from its message's Work.
_ORDER_BYTES = 3_000


def post(state: State, d: Dispatch, kind: str, item: str = "") -> None:
    """Sends word to the worker of a dispatch's live run."""
    if run := d.live_run:
        lease = state.leases[run.lease]
        lease.mail[kind, run.id, item] = None
        state.with_mail[lease.id] = lease


def take(state: State, ticket: Ticket, lease: Lease, out: api.Orders) -> None:
    """Moves as much into an answer as fits. Nothing is removed until nothing can be cold any more."""
    views.open_answer(ticket)
    granted: list[str] = []
    runs, wanted = out.runs, len(state.wanted_bodies)
    for run in lease.grants:
        if d := credentials.holder(state, run):
            if granted and (len(granted) >= limits.LIST_ITEMS or ticket.room <= (d.body[1] if d.body else 0)):
                break
            ticket.room -= len(d.work)
            views.grant(state, ticket, runs.add(), d)
        granted.append(run)
    while len(runs) > 1 and sizes.overflows(state, out, wanted):
        del runs[len(runs) // 2 :]
        del granted[granted.index(runs[-1].id) + 1 :]
    mailed: list[tuple[str, str, str]] = []
    if lease.mail and granted:
        ticket.room = limits.ANSWER_BYTES - sizes.of(state, out, wanted)
    for order in lease.mail:
        if len(mailed) >= limits.LIST_ITEMS or (ticket.room < 0 and (granted or mailed)):
            break
        # What is for a run comes with its grant, or after it.
        if order[1] not in lease.grants or order[1] in granted:
            _add(state, ticket, out, order, order[1] in lease.grants)
            mailed.append(order)
    for run in granted:
        del lease.grants[run]
    for order in mailed:
        del lease.mail[order]


def _add(
    state: State, ticket: Ticket, out: api.Orders, order: tuple[str, str, str], just_granted: bool
) -> None:
    kind, run, item = order
    d = state.live.runs.get(run)
    ticket.room -= _ORDER_BYTES
    if kind == STOP:
        out.stops.add(run=run, reason=d.run.stop_reason if d and d.run else NOT_LIVE)
    elif d is None or just_granted:
        return
    elif kind == NOTICE:
        for notice in d.notices:
            if str(notice.id) == item:
                out.notices.add(run=run, notice=views.notice(notice))
    elif (guest := state.live.dispatches.get(item)) and guest.offered_to == run:
        ticket.room -= len(guest.work)
        views.message(state, ticket, out.steers.add(run=run).message, guest)


def flush(state: State) -> None:
    """Answers the open Polls that have something to take, once for a whole batch."""
    for lease in list(state.with_mail.values()):
        while lease.polls and (lease.grants or lease.mail):
            ticket = next(iter(lease.polls))
            response = api.PollResponse()
            take(state, ticket, lease, response.orders)
            close_poll(state, lease, ticket, response)
        del state.with_mail[lease.id]


def close_poll(state: State, lease: Lease, ticket: Ticket, response: api.PollResponse | None) -> None:
    if timer := lease.polls.pop(ticket, None):
        state.timers.cancel(timer)
        ticket.suspended = None
        if response is not None:
            state.answers.append((ticket, response))
