"""When there is no room for new work: the limits, the budgets, and `refuse` and `replace`."""

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import cancels, claims, credentials, limits, views
from .outcomes import STATE_NAMES
from .refusals import Refusal, invalid, listed, quoted
from .rows import Dispatch
from .sessions import Destination
from .state import State


def require_room(state: State, destination: Destination) -> None:
    if len(state.live.dispatches) >= limits.UNFINISHED_PER_NAMESPACE:
        raise Refusal(
            pb.REASON_FULL,
            f"This namespace has {limits.UNFINISHED_PER_NAMESPACE:,} unfinished dispatches, "
            "which is the limit. "
            "Let some finish or cancel them, then send again.",
        )
    session = destination.session
    inbox = session and state.live.inboxes.get(session.id)
    if session and inbox and len(inbox.pending) >= limits.PENDING_PER_INBOX:
        raise Refusal(
            pb.REASON_FULL,
            f"Session {session.id} of {quoted(session.agent)} has {limits.PENDING_PER_INBOX:,} pending "
            "messages, "
            "which is the limit. Let some finish or cancel them, then send again.",
            session=session.id,
        )


def require_budget(state: State, admitted: ev.Admitted) -> None:
    policy, root = state.policies[admitted.work.agent], admitted.provenance.root
    if admitted.child and admitted.depth > policy.max_depth:
        problem = f"This spawn would be {admitted.depth} deep, and `max_depth` is {policy.max_depth}."
        advice = "Do the work in this run instead."
    elif len(state.live.by_root.of(root)) >= policy.max_per_root:
        problem = f"{root} has caused {policy.max_per_root:,} unfinished dispatches, which is `max_per_root`."
        advice = f"Wait for some of them, or stop them all with `turnkeeper cancel --tree {root}`."
    else:
        return
    raise Refusal(pb.REASON_OVER_BUDGET, f"{problem} {advice}", root=root)


def _occupants(state: State, unborn: Dispatch, descendants_too: bool) -> list[Dispatch]:
    occupants = cancels.in_session(state, unborn.session)
    if unborn.lease and unborn.agent not in state.servers:
        occupants = [d for d in occupants if d.lease]
    if descendants_too:
        return [*state.live.descendants.of(unborn.session).values(), *occupants]
    return occupants


def to_replace(
    state: State, unborn: Dispatch, descendants_too: bool, caller: Dispatch | None
) -> list[Dispatch]:
    replaced = cancels.with_joined(state, _occupants(state, unborn, descendants_too))
    if any(d is caller for d in replaced):
        raise invalid(
            "if_busy", "is REPLACE, which here would cancel the calling run itself. Queue it instead."
        )
    return replaced


def require_idle(
    state: State, unborn: Dispatch, descendants_too: bool, caller: Dispatch | None, parties: dict[str, str]
) -> None:
    if occupants := _occupants(state, unborn, descendants_too):
        other = occupants[0].id
        problem = f"Session {unborn.session} is busy with {listed(map(_described, occupants[:6]))}."
    elif block := next(
        (b for b in claims.blockers(state, unborn) if claims.is_lasting(state, unborn, b)), None
    ):
        other = next(iter(block.others), "")
        problem = f"This could not start now. {views.blocker(unborn, block).message}"
    else:
        return
    refusal = Refusal(
        pb.REASON_BUSY,
        f"{problem} Wait for that and try again, or set `if_busy` to queue or replace.",
        dispatch=other,
        session=unborn.session if occupants else "",
    )
    raise credentials.logged(state, refusal, caller, agent=unborn.agent, other=other, **parties)


def _described(d: Dispatch) -> str:
    state = "stopping" if d.finished else STATE_NAMES[d.state]
    return f"{d.id} of {quoted(d.agent)} ({state}, from {quoted(d.source_agent or d.key_name)})"
