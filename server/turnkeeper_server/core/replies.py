"""Where an outcome goes once it is there: to each subscriber, once, by the way that it chose."""

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import ids, sessions, subscriptions, traces, views
from .rows import CANCELLED, Dispatch, Subscription
from .state import State


def deliver(state: State, callee: Dispatch) -> None:
    for caller in state.dispatches.rows(callee.subscribers):
        call = state.subscription(caller, callee.id)
        if call is None or call.route:
            continue
        if call.reply == pb.REPLY_INBOX:
            to_inbox(state, caller, call, callee)
        elif call.reply == pb.REPLY_NONE:
            subscriptions.route(state, caller, callee.id, ev.ROUTE_READ)
        else:
            subscriptions.route(
                state, caller, callee.id, ev.ROUTE_DROPPED if caller.finished else ev.ROUTE_READY
            )


def to_inbox(state: State, caller: Dispatch, call: Subscription, callee: Dispatch) -> None:
    session = state.sessions.row(caller.session)
    if session.closed_at or caller.state == CANCELLED or (callee.quiet and call.owned):
        subscriptions.route(state, caller, callee.id, ev.ROUTE_DROPPED)
        return
    admitted = _message(state, callee, caller.agent)
    admitted.depth, admitted.steer = caller.depth, call.steer_reply
    admitted.lineage = session.lineage
    message = _enqueue(state, sessions.Destination(session), admitted)
    subscriptions.route(state, caller, callee.id, ev.ROUTE_INBOX)
    if call.exchanges:
        further = ev.Subscribed(
            callee=message, reply=pb.REPLY_INBOX, owned=True, exchanges=call.exchanges - 1
        )
        subscriptions.subscribe(state, callee, further)


def announce(state: State, d: Dispatch) -> None:
    for agent in d.announce_to:
        destination = sessions.pair(state, agent, "agent:" + d.agent)
        admitted = _message(state, d, agent)
        admitted.provenance.kind = pb.ORIGIN_ANNOUNCE
        _enqueue(state, destination, admitted)


def _message(state: State, d: Dispatch, agent: str) -> ev.Admitted:
    """An outcome as a message. It was accepted with the call, so no limit refuses it now."""
    admitted = ev.Admitted(work=ev.Work(agent=agent), lane=d.session, outcome_state=d.state)
    views.outcome_provenance(admitted.provenance, d)
    admitted.parked = admitted.provenance.hops > state.policies[agent].max_hops
    if d.result:
        admitted.outcome_body, admitted.outcome_body_size = d.result
    traces.place(state, admitted, d, "")
    return admitted


def _enqueue(state: State, destination: sessions.Destination, admitted: ev.Admitted) -> str:
    admitted.session = sessions.open_for(state, destination, admitted)
    admitted.dispatch = ids.dispatch_id(state.next_serial())
    state.emit(admitted)
    return admitted.dispatch
