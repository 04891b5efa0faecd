"""A dispatch's subscriptions to outcomes, seen from the caller: choosing a way, waiting, and reading."""

from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import types_pb2 as pb

from . import credentials, deadlocks, steering
from .rows import Dispatch, Subscription
from .state import State


def terms(call: Subscription | None, callee: str) -> ev.Subscribed:
    """The event that would leave a subscription as it is."""
    if call is None:
        return ev.Subscribed(callee=callee, reply=pb.REPLY_NONE)
    return ev.Subscribed(
        callee=callee,
        reply=call.reply,
        blocking=call.blocking,
        owned=call.owned,
        steer_reply=call.steer_reply,
        exchanges=call.exchanges,
    )


def subscribe(state: State, caller: Dispatch, subscribed: ev.Subscribed) -> None:
    state.emit(ev.Event(dispatch=caller.id, subscribed=subscribed))


def route(state: State, caller: Dispatch, callee: str, way: int) -> None:
    state.emit(ev.Event(dispatch=caller.id, outcome_routed=ev.OutcomeRouted(callee=callee, route=way)))


def require_no_cycle(
    state: State, caller: Dispatch, callee: Dispatch, blocking: bool, goal: str = deadlocks.FINISH
) -> None:
    if refusal := deadlocks.refusal(state, caller, callee, blocking, goal):
        assert caller.run
        raise credentials.logged(
            state, refusal, caller, run=caller.run.id, other=refusal.proto.ids["dispatch"]
        )


def require_sound(state: State, caller: Dispatch, callee: Dispatch, subscribed: ev.Subscribed) -> None:
    if subscribed.blocking or subscribed.reply == pb.REPLY_JOIN:
        require_no_cycle(state, caller, callee, subscribed.blocking)


def block(state: State, caller: Dispatch, callee: Dispatch) -> None:
    """The caller's run starts to wait for an outcome."""
    call = state.subscription(caller, callee.id)
    if callee.finished or (call and (call.blocking or call.route == ev.ROUTE_DEADLOCK)):
        return
    subscribed = terms(call, callee.id)
    subscribed.blocking = True
    if subscribed.reply == pb.REPLY_INBOX:
        # The wait returns the outcome, so a message with it too would be an echo.
        subscribed.reply = pb.REPLY_INLINE
    require_sound(state, caller, callee, subscribed)
    subscribe(state, caller, subscribed)


def detach(state: State, caller: Dispatch, call: Subscription) -> None:
    """The run no longer waits, and has not acknowledged. What was inline is now joined."""
    if call.blocking or call.reply == pb.REPLY_INLINE:
        subscribed = terms(call, call.callee)
        subscribed.blocking = False
        if call.reply == pb.REPLY_INLINE:
            subscribed.reply = pb.REPLY_JOIN
        subscribe(state, caller, subscribed)


def detach_all(state: State, caller: Dispatch) -> None:
    calls = {**state.live.unread.of(caller.id), **state.live.blocked.of(caller.id)}
    state.dispatches.rows(calls)
    for call in sorted(calls.values(), key=lambda call: call.position):
        detach(state, caller, call)


def read(state: State, caller: Dispatch, callee: str) -> None:
    """The caller's live run has the outcome, and with it the reports that came before it."""
    call = state.live.unread.of(caller.id).get(callee)
    if call and call.route:
        steering.consume_reports(state, caller, callee)
        route(state, caller, callee, ev.ROUTE_READ)
