"""Cancelling dispatches, sessions and trees, and closing sessions."""

from collections.abc import Callable, Iterable

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import credentials, ids, limits, lookup, outcomes, steering, views, waits
from .live import is_awaited
from .refusals import Refusal, quoted
from .rows import CANCELLED, Dispatch
from .state import Caller, State, Ticket

Response = api.CancelResponse | api.CloseSessionResponse


def joined_children(state: State, d: Dispatch) -> list[Dispatch]:
    """The open work that it made and waits for. Work that it merely joined by key is not its own."""
    callees = (call.callee for call in state.calls(d) if call.owned and is_awaited(call))
    return [child for child in map(state.live.dispatches.get, callees) if child]


def with_joined(state: State, tops: Iterable[Dispatch]) -> list[Dispatch]:
    """The open dispatches that end when these do, oldest first."""
    found = {d.id: d for d in tops if d.is_open()}
    frontier = list(found.values())
    while frontier:
        d = frontier.pop()
        for other in (*joined_children(state, d), *state.live.guests.of(d.id).values()):
            if other.id not in found:
                found[other.id] = other
                frontier.append(other)
    return steering.in_order(found.values())


def in_session(state: State, session: str) -> list[Dispatch]:
    inbox = state.live.inboxes.get(session)
    return list(inbox.members.values()) if inbox else []


def _caused(
    state: State, among: Iterable[Dispatch], is_top: Callable[[Dispatch], bool], oldest: str
) -> list[Dispatch]:
    """Those of `among` that are a top, or have one among their causes. No top is older than `oldest`."""
    known = {d.id: d for d in among}
    candidates = generation = list(known.values())
    while generation:
        causes = {d.cause for d in generation if d.cause >= oldest and d.cause not in known and not is_top(d)}
        generation = state.dispatches.rows(sorted(causes))
        known.update((d.id, d) for d in generation)
    inside: set[str] = set()
    for d in steering.in_order(known.values()):
        if is_top(d) or d.cause in inside:
            inside.add(d.id)
    return [d for d in candidates if d.id in inside]


def _tree_of_dispatch(state: State, top: Dispatch) -> list[Dispatch]:
    live = state.live
    same_root = live.by_root.of(top.root or top.id).values()
    caused = _caused(state, same_root, lambda d: d is top, top.id) if top.root else same_root
    return [top, *caused, *live.descendants.of(top.id).values()]


def _from_session(state: State, among: Iterable[Dispatch], session: str) -> list[Dispatch]:
    oldest = ids.dispatch_id(ids.serial_of(session))
    return _caused(state, among, lambda d: session in (d.session, d.source_session, *d.lineage), oldest)


def _authority(state: State, caller: Caller, token: str, tops: list[Dispatch]) -> str:
    """Who cancels.

    A run may cancel what descends from its session; a limited key, what its agents run or sent.
    """
    if token:
        d, run = credentials.live_run(state, token)
        allowed, by, whose = _from_session(state, tops, d.session), run.id, "this run's session"
    else:
        agents = caller.agents
        allowed = [d for d in tops if not agents or d.agent in agents or d.source_agent in agents]
        by, whose = caller.key_name, f"the key {quoted(caller.key_name)}"
    if len(allowed) < len(tops):
        raise Refusal(
            pb.REASON_FORBIDDEN, f"That work does not come from {whose}. Ask a person to cancel it."
        )
    return by


def cancel_all(state: State, victims: Iterable[Dispatch], reason: str, by: str, top: str = "") -> None:
    """With a `top`, the others go with their callers, so their outcomes start nothing new."""
    for d in victims:
        if not d.finished:
            outcomes.finish(
                state, d, CANCELLED, reason, by=by, quiet=bool(top) and top not in (d.id, d.session)
            )


def cancel(state: State, ticket: Ticket, request: api.CancelRequest) -> Response | None:
    id = limits.required("id", request.id)
    if ids.is_session(id):
        tops = in_session(state, lookup.session(state, id).id)
        reached = _from_session(state, state.live.dispatches.values(), id) if request.tree else tops
    else:
        top = lookup.dispatch(state, id)
        id, tops = top.id, [top]
        reached = _tree_of_dispatch(state, top) if request.tree else tops
    by = _authority(state, ticket.caller, request.token, tops or reached)
    victims = with_joined(state, reached)
    response = _announce(api.CancelResponse(), victims)
    if not request.dry_run:
        cancel_all(state, victims, f"Cancelled by {quoted(by)}.", by, id if request.tree else "")
    return _answer(state, ticket, response, victims, request.wait and not request.dry_run)


def close_session(state: State, ticket: Ticket, request: api.CloseSessionRequest) -> Response | None:
    session = lookup.session(state, request.session, request.agent)
    tops = in_session(state, session.id)
    by = _authority(state, ticket.caller, request.token, tops)
    if request.token:
        own = credentials.live_run(state, request.token)[0].session
        maker = state.dispatches.row(session.parent).session if session.parent else ""
        allowed = own in (session.id, maker, *session.lineage)
    else:
        allowed = not ticket.caller.agents or not ticket.caller.agents.isdisjoint(
            (session.agent, session.made_by)
        )
    if not allowed:
        raise Refusal(pb.REASON_FORBIDDEN, f"Session {session.id} is another's. Ask a person to close it.")
    victims = with_joined(state, tops)
    response = _announce(api.CloseSessionResponse(), victims)
    if not request.dry_run and not session.closed_at:
        state.emit(ev.SessionClosed(session=session.id, by=by))
        cancel_all(state, victims, f"Session {session.id} was closed by {quoted(by)}.", by)
    return _answer(state, ticket, response, victims, request.wait and not request.dry_run)


def _announce(response: Response, victims: list[Dispatch]) -> Response:
    unfinished = [d.id for d in victims if not d.finished]
    response.dispatches.extend(unfinished[: limits.LIST_ITEMS])
    response.count = len(unfinished)
    return response


def _answer(
    state: State, ticket: Ticket, response: Response, victims: list[Dispatch], wait: bool
) -> Response | None:
    stopping = [d.id for d in victims if d.live_run]

    def respond() -> Response:
        response.stops.extend(views.stops(state.dispatches.rows(stopping)))
        return response

    if not (wait and stopping):
        return respond()
    waits.Stops(state, ticket, stopping[:], respond)
    return None
