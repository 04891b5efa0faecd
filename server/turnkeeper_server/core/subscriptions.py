"""A dispatch's subscriptions to outcomes, seen from the caller: choosing a way, waiting, and reading."""

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import credentials, deadlocks, steering
from .rows import Dispatch, Subscription
from .state import State


def subscribe(state: State, caller: Dispatch, subscribed: ev.Subscribed) -> None:
    subscribed.dispatch = caller.id
    state.emit(subscribed)


def route(state: State, caller: Dispatch, callee: str, way: int) -> None:
    state.emit(ev.OutcomeRouted(dispatch=caller.id, callee=callee, route=way))


def require_sound(state: State, caller: Dispatch, callee: Dispatch, subscribed: ev.Subscribed) -> None:
    waits = subscribed.blocking or subscribed.reply == pb.REPLY_JOIN
    if waits and (refusal := deadlocks.refusal(state, caller, callee, subscribed)):
        assert caller.run
        raise credentials.logged(
            state, refusal, caller, run=caller.run.id, other=refusal.proto.ids["dispatch"]
        )


def block(state: State, caller: Dispatch, callee: Dispatch, for_receipt: bool = False) -> None:
    """The caller's run starts to wait for an outcome, or only for a stage of the receipt."""
    call = state.subscription(caller, callee.id)
    if callee.finished or (call and call.route == ev.ROUTE_DEADLOCK):
        return
    if call and call.blocking and (for_receipt or not call.for_receipt):
        return
    subscribed = call.terms() if call else ev.Subscribed(callee=callee.id, reply=pb.REPLY_NONE)
    subscribed.blocking, subscribed.for_receipt = True, for_receipt
    if subscribed.reply == pb.REPLY_INBOX and not for_receipt:
        # The wait returns the outcome, so a message with it too would be an echo.
        subscribed.reply = pb.REPLY_INLINE
    require_sound(state, caller, callee, subscribed)
    subscribe(state, caller, subscribed)


def detach(state: State, caller: Dispatch, call: Subscription) -> None:
    """The run no longer waits for the outcome, and has not acknowledged. What was inline is now joined."""
    if call.blocking or call.reply == pb.REPLY_INLINE:
        subscribed = call.terms()
        subscribed.blocking = subscribed.for_receipt = False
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
