"""The three rules that fold a duplicate call into the first: request id, content and work key."""

from collections import deque

from turnkeeper.v1 import types_pb2 as pb

from . import ids, views
from .intake import ENTER, Intake, digest
from .refusals import Refusal, quoted
from .rows import CANCELLED, COMPLETED, Dispatch, Run, Subscription
from .state import State, Ticket

_REQUEST_ID_MICROSECONDS = 24 * 3_600_000_000
# A refusal travels in a header, and those are small.
_OUTCOME_BYTES = 1_024


def request_key(intake: Intake, scope: str) -> str:
    """`scope` is the calling run or key, so that nobody meets another's request ids."""
    return scope + ids.SEPARATOR + intake.request_id if intake.request_id else ""


def by_request_id(state: State, intake: Intake, request: str) -> Dispatch | None:
    row = state.requests[request] if request else None
    if row is None:
        return None
    first = state.dispatches.row(row.dispatch)
    # A call may wait for days before it has to be retried, so the day starts when its work ends.
    if first.finished and state.now - max(row.at, first.answered_at) > _REQUEST_ID_MICROSECONDS:
        return None
    if row.digest != intake.request_digest:
        raise Refusal(
            pb.REASON_REQUEST_REUSED,
            f"The request id {quoted(intake.request_id)} was used for another call, "
            f"which made {row.dispatch}. "
            "Give each call its own id, and repeat one only to retry.",
            dispatch=row.dispatch,
        )
    # An Enter whose connection broke has withdrawn, so its retry queues anew.
    withdrawn = first.lease and first.state == CANCELLED and not (first.ended_by or first.delivered_at)
    return None if withdrawn and not first.after else first


def anonymous_digest(intake: Intake, key_name: str) -> bytes:
    return digest(intake.content_digest + f"{key_name}{ids.SEPARATOR}{intake.identity}".encode())


def by_content(state: State, intake: Intake, key_name: str, caller: Dispatch | None) -> Dispatch | None:
    if caller is None and not intake.child:
        return None
    if intake.call.allow_duplicate or (intake.verb == ENTER and not intake.child):
        return None
    if caller is None:
        same = state.live.by_content.of(anonymous_digest(intake, key_name).hex()).values()
        return next((d for d in same if not d.finished), None)
    assert caller.run
    calls = _repeatable(state, caller, caller.run).get(intake.content_digest)
    while calls:
        call = calls[0]
        first = state.dispatches.row(call.callee)
        # A wake that repeats a call which failed means to try again. A later attempt only retraces its steps.
        unseen = call.run != caller.run.id and (first.state == COMPLETED or call.wake == caller.run.wake)
        if unseen or not first.finished:
            return first
        calls.popleft()
    return None


def _repeatable(state: State, caller: Dispatch, run: Run) -> dict[bytes, deque[Subscription]]:
    activity = state.activity_of(run.id)
    if activity.repeatable is None:
        activity.repeatable = {}
        for call in state.calls(caller):
            activity.repeatable.setdefault(call.content_digest, deque()).append(call)
    return activity.repeatable


def remember(state: State, caller: Dispatch, callee: str) -> None:
    """Lets the rest of this run fold into a call that it has just made."""
    call = state.subscription(caller, callee)
    assert caller.run and call
    calls = _repeatable(state, caller, caller.run).setdefault(call.content_digest, deque())
    if not calls or call not in (calls[0], calls[-1]):
        calls.append(call)


def by_key(state: State, ticket: Ticket, intake: Intake, former: Dispatch) -> Dispatch | None:
    """`former` is the last dispatch under this work key. None means that the key is free."""
    children = state.live.descendants.of(former.id).values()
    if not former.finished or any(not child.finished for child in children):
        return former
    kept = former.state == COMPLETED and state.remaining(former.answered_at, former.key_ttl_seconds) > 0
    if not kept or intake.call.again:
        return None
    if former.body_digest == intake.body_digest:
        return former
    refusal = Refusal(
        pb.REASON_KEY_USED,
        f"Work under the key {quoted(former.key)} has already completed, as {former.id}, with other words. "
        "Use its outcome. For different work use another key; to do this work once more, set `again`.",
        dispatch=former.id,
    )
    views.open_answer(ticket)
    ticket.room = min(ticket.room, _OUTCOME_BYTES)
    outcome = refusal.proto.outcome
    outcome.dispatch, outcome.agent, outcome.state = former.id, former.agent, former.state
    views.body(state, ticket, outcome.body, former.result)
    raise refusal
