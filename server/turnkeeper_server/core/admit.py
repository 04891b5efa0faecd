"""The one way in for Send, Spawn, Resume and Enter: duplicates first, then guards, and the events last."""

from msgspec.structs import replace

from turnkeeper.v1 import admin_pb2
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import (
    agents,
    busy,
    cancels,
    credentials,
    duplicates,
    ids,
    inheritance,
    leases,
    lookup,
    sessions,
    subscriptions,
    targets,
    traces,
    waits,
)
from .evolve import new_dispatch
from .intake import ENTER, RESUME, SEND, SPAWN, Intake
from .refusals import Refusal, invalid, quoted
from .rows import COMPLETED, Dispatch
from .sessions import Destination
from .state import State, Ticket

_RESPONSES: dict[str, type[waits.WithReceipt]] = {
    SEND: api.SendResponse,
    SPAWN: api.SpawnResponse,
    RESUME: api.ResumeResponse,
    ENTER: api.EnterResponse,
}


def hints(state: State, ticket: Ticket, intake: Intake, cold: list[str]) -> None:
    """Adds the keys that `admit` is likely to read, so that a whole batch needs one fetch."""
    scope, identity, work = ticket.caller.key_name, intake.identity, intake.work
    if intake.token:
        scope = intake.token.rpartition(":")[0].rpartition(":")[2]
        if (caller := state.live.runs.get(scope)) is None:
            return
        identity = "agent:" + caller.agent
    if (request := duplicates.request_key(intake, scope)) and request not in state.requests:
        cold.append(state.requests.prefix + request)
    if work.key and (key := work.agent + ids.SEPARATOR + work.key) not in state.work_keys:
        cold.append(state.work_keys.prefix + key)
    if work.session:
        address = lookup.named_address(work.agent, work.session)
    else:
        address = sessions.pair_address(state, work.agent, identity)
    if address not in state.addresses and not intake.child:
        cold.append(state.addresses.prefix + address)


def is_routine(intake: Intake) -> bool:
    """A message from outside any run that queues, whatever has started."""
    return intake.verb == SEND and not intake.token and intake.work.if_busy <= pb.IF_BUSY_QUEUE


def admit(state: State, ticket: Ticket, intake: Intake) -> None:
    key_name = ticket.caller.key_name
    caller, run = credentials.live_run(state, intake.token) if intake.token else (None, None)
    request = duplicates.request_key(intake, run.id if run else key_name)
    if first := duplicates.by_request_id(state, intake, request):
        return _fold(state, ticket, intake, caller, first, pb.FOLD_REQUEST_ID, "")
    agent = sessions.agent_of(state, intake)
    if intake.lease is not None and not (caller and caller.agent == agent):
        agents.require_allowed(ticket.caller, agent)
    elif intake.lease is None and agent not in state.agents and not intake.call.create_agent:
        agents.require(state, agent)
    if intake.work.announce_to:
        _require_announcer(state, intake, agent, caller)
    if first := duplicates.by_content(state, intake, key_name, caller):
        return _fold(state, ticket, intake, caller, first, pb.FOLD_CONTENT, request)
    former = lookup.by_key(state, agent, intake.work.key) if intake.work.key else None
    if former and duplicates.by_key(state, ticket, intake, former):
        return _fold(state, ticket, intake, caller, former, pb.FOLD_KEY, request)

    destination = sessions.choose(state, intake, agent, caller)
    admitted = _described(state, intake, agent, request, key_name, caller)
    traces.place(state, admitted, caller, intake.call.traceparent)
    fresh_key = bool(intake.work.key) and former is None
    _place(state, admitted, intake, destination, caller, fresh_key)
    subscribed = _subscription(state, admitted, intake, destination, caller) if caller else None
    if intake.work.after:
        _come_after(state, admitted, caller)
    if intake.lease is not None:
        admitted.lease, admitted.lease_seconds = leases.terms_of_entry(state, intake.lease, agent)

    replaced = _guard(state, admitted, intake, destination, caller, subscribed)
    if former or intake.verb == RESUME:
        admitted.inherits = tuple(_inheritance(state, intake, destination, former, replaced))

    if agent not in state.agents:
        agents.register(state, agent, key_name)
    if replaced:
        by = run.id if run else key_name
        cancels.cancel_all(state, replaced, f"Replaced by a newer message from {quoted(by)}.", by)
    if intake.lease is not None:
        leases.hold_entry(state, admitted.lease, admitted.lease_seconds, intake.lease)
    admitted.session = sessions.open_for(state, destination, admitted)
    admitted.dispatch = id = ids.dispatch_id(state.next_serial())
    state.emit(admitted, intake.body)
    if request:
        state.done_with.requests.append(request)
    if caller and subscribed:
        subscribed.callee, subscribed.owned, subscribed.fresh_key = id, True, fresh_key
        subscriptions.subscribe(state, caller, subscribed)
        duplicates.remember(state, caller, id)
    return _answer(state, ticket, intake, caller, state.live.dispatches[id], 0)


def _require_announcer(state: State, intake: Intake, agent: str, caller: Dispatch | None) -> None:
    announcer = intake.work.announce_to
    if announcer in (agent, caller.agent if caller else intake.sender):
        raise invalid(
            "announce_to", "names a party to this call. Name the agent that delivers to the outside."
        )
    agents.require(state, announcer)


def _described(
    state: State, intake: Intake, agent: str, request: str, key_name: str, caller: Dispatch | None
) -> ev.Admitted:
    work = intake.work if intake.work.agent else replace(intake.work, agent=agent)
    admitted = ev.Admitted(work=work, provenance=_stamp(intake, key_name, caller))
    admitted.body_digest = intake.body_digest
    if request:
        admitted.request, admitted.request_digest = request, intake.request_digest
    if work.key:
        own_ttl = work.key_ttl_seconds
        admitted.key_ttl_seconds = state.policies[agent].key_ttl_seconds if own_ttl is None else own_ttl
    if intake.child and not intake.token:
        admitted.content_digest = duplicates.anonymous_digest(intake, key_name)
    admitted.steer = work.if_busy == pb.IF_BUSY_STEER
    return admitted


def _stamp(intake: Intake, key_name: str, caller: Dispatch | None) -> ev.Provenance:
    stamp = ev.Provenance(intake.origin, intake.sender, key_name=key_name)
    stamp.declared_channel, stamp.declared_tool = intake.work.source_channel, intake.work.source_tool
    if caller and caller.run:
        stamp.source_agent, stamp.source_session = caller.agent, caller.session
        stamp.source_run, stamp.key_name = caller.run.id, caller.key_name
        stamp.cause, stamp.root, stamp.hops = caller.id, caller.root or caller.id, caller.hops + 1
    return stamp


def _place(
    state: State,
    admitted: ev.Admitted,
    intake: Intake,
    destination: Destination,
    caller: Dispatch | None,
    fresh_key: bool,
) -> None:
    """Its place in the chain of causes: its lane, hops, depth and descent."""
    session = destination.session
    admitted.lane = caller.session if caller else intake.identity
    if caller:
        admitted.heir = caller.id if caller.inherits else caller.heir
        if fresh_key:
            admitted.provenance.hops = 0
        admitted.parked = admitted.provenance.hops > state.policies[admitted.work.agent].max_hops
    if intake.child:
        admitted.child, admitted.depth = True, caller.depth + 1 if caller else 1
        admitted.lineage = (*caller.lineage, caller.id, caller.session) if caller else ()
    elif session and session.depth:
        admitted.depth, admitted.lineage = session.depth, session.lineage
    elif caller and destination.back:
        admitted.depth = state.dispatches.row(caller.cause).depth
    elif caller and not fresh_key:
        admitted.depth = caller.depth


def _chosen_way(intake: Intake, default: int) -> ev.Subscribed:
    work = intake.work
    reply = work.reply or default
    return ev.Subscribed(
        reply=reply,
        # A run that enters executes that dispatch itself, and so waits for it.
        blocking=reply == pb.REPLY_INLINE or (intake.lease is not None and not work.reply),
        content_digest=intake.content_digest,
        steer_reply=work.steer_reply,
        exchanges=work.max_exchanges,
    )


def _subscription(
    state: State, admitted: ev.Admitted, intake: Intake, destination: Destination, caller: Dispatch
) -> ev.Subscribed:
    work = intake.work
    if intake.lease is not None:
        return _chosen_way(intake, pb.REPLY_NONE)
    if not (destination.back and caller.id in state.live.missing.of(caller.cause)):
        return _chosen_way(intake, pb.REPLY_JOIN)
    plain = (
        intake.verb == SEND
        and work.if_busy <= pb.IF_BUSY_QUEUE
        and not (work.targets or work.expect or work.after)
    )
    if plain and work.reply in (pb.REPLY_UNSPECIFIED, pb.REPLY_NONE):
        admitted.report_to, admitted.parked = caller.cause, False
    return _chosen_way(intake, pb.REPLY_NONE)


def _come_after(state: State, admitted: ev.Admitted, caller: Dispatch | None) -> None:
    name = admitted.work.after
    earlier = lookup.by_id(state, name) or lookup.by_key(state, admitted.work.agent, name)
    if earlier is None and caller:
        callees = state.dispatches.rows(call.callee for call in reversed(state.calls(caller)))
        earlier = next((callee for callee in callees if callee.key == name), None)
    if earlier is None:
        raise Refusal(
            pb.REASON_NOT_FOUND,
            f"`after` names {quoted(name)}, which is no dispatch and no work key of "
            f"{quoted(admitted.work.agent)}. "
            "Send that work first, or pass the id from its receipt.",
            field="after",
        )
    if earlier.state != COMPLETED:
        admitted.after = earlier.id


def _guard(
    state: State,
    admitted: ev.Admitted,
    intake: Intake,
    destination: Destination,
    caller: Dispatch | None,
    subscribed: ev.Subscribed | None,
) -> list[Dispatch]:
    """Refuses what may not be admitted. Returns what it replaces."""
    if_busy = intake.work.if_busy or (pb.IF_BUSY_REFUSE if intake.verb == RESUME else pb.IF_BUSY_QUEUE)
    if if_busy != pb.IF_BUSY_REPLACE:
        busy.require_room(state, destination)
    if caller or intake.child:
        busy.require_budget(state, admitted)
    if not (caller or if_busy >= pb.IF_BUSY_REPLACE or state.target_rules):
        return []

    admitted.session = destination.session.id if destination.session else ids.UNBORN
    unborn = new_dispatch(ids.UNBORN, admitted)
    parties = {"run": caller.run.id} if caller and caller.run else {"caller": intake.identity}
    targets.require_permitted(state, unborn.agent, targets.needed(state, unborn), caller, **parties)
    if if_busy == pb.IF_BUSY_REPLACE:
        replaced = busy.to_replace(state, unborn, intake.verb == RESUME, caller)
        admitted.replaces = tuple(d.id for d in replaced if d.live_run)
        return replaced
    if if_busy == pb.IF_BUSY_REFUSE:
        busy.require_idle(state, unborn, intake.verb == RESUME, caller, parties)
    if caller and subscribed:
        subscriptions.require_sound(state, caller, unborn, subscribed)
    return []


def _inheritance(
    state: State, intake: Intake, destination: Destination, former: Dispatch | None, replaced: list[Dispatch]
) -> list[str]:
    predecessors = [former] if former else []
    if intake.verb == RESUME and (session := destination.session):
        predecessors += state.dispatches.rows([session.unsuccessful] if session.unsuccessful else [])
        predecessors += [d for d in replaced if d.session == session.id]
    return inheritance.estate(state, predecessors)


def _fold(
    state: State,
    ticket: Ticket,
    intake: Intake,
    caller: Dispatch | None,
    first: Dispatch,
    rule: int,
    request: str,
) -> None:
    retry = rule == pb.FOLD_REQUEST_ID
    subscribed = None
    if caller and retry and intake.work.reply == pb.REPLY_INLINE:
        subscriptions.block(state, caller, first)
    elif caller and not retry:
        subscribed = _rejoin(state, intake, caller, first)

    folded = ev.Folded(dispatch=first.id, rule=rule, request=request)
    folded.request_digest = intake.request_digest if request else b""
    folded.count = state.repeats.count(first.id, intake.request_id) if retry else 1
    announcer = intake.work.announce_to
    if announcer and not retry and not first.finished and announcer not in first.announce_to:
        folded.announce_to = announcer
    if folded.count:
        folded.provenance = _stamp(intake, ticket.caller.key_name, caller)
        state.emit(folded)
    if caller and subscribed:
        subscriptions.subscribe(state, caller, subscribed)
        duplicates.remember(state, caller, first.id)
        if first.finished:
            _hand_over(state, caller, first)
    _answer(state, ticket, intake, caller, first, rule)


def _rejoin(state: State, intake: Intake, caller: Dispatch, first: Dispatch) -> ev.Subscribed:
    """One subscription serves every call that a dispatch makes of the same work, so the outcome comes
    once.
    """
    call = state.subscription(caller, first.id)
    is_report = first.cause == caller.id and call is not None and call.reply == pb.REPLY_NONE
    subscribed = _chosen_way(
        intake, pb.REPLY_NONE if is_report or intake.lease is not None else pb.REPLY_JOIN
    )
    if intake.lease is not None:
        subscribed.blocking = False
    if call and (first.finished or subscribed.reply == pb.REPLY_NONE):
        subscribed = call.terms()
    elif first.finished:
        subscribed = ev.Subscribed(reply=pb.REPLY_NONE)
    else:
        subscriptions.require_sound(state, caller, first, subscribed)
        if call and call.blocking and not subscribed.blocking:
            subscribed.blocking, subscribed.for_receipt = True, call.for_receipt
    subscribed.callee, subscribed.owned = first.id, bool(call and call.owned)
    subscribed.content_digest = intake.content_digest
    return subscribed


def _hand_over(state: State, caller: Dispatch, first: Dispatch) -> None:
    """Joining finished work returns its outcome in the answer and wakes nobody."""
    assert caller.run
    # What came with the grant counts as read only when the run completes, so that a later attempt has it too.
    if first.id not in caller.run.outcomes:
        subscriptions.read(state, caller, first.id)


def _answer(
    state: State, ticket: Ticket, intake: Intake, caller: Dispatch | None, d: Dispatch, fold: int
) -> None:
    run = caller.run.id if caller and caller.run else ""
    wait, until, timeout = waits.Wait, api.STAGE_STORED, intake.call.timeout_seconds
    if intake.lease is not None:
        if d.lease == leases.id_of(state, intake.lease) and fold in (0, pb.FOLD_REQUEST_ID):
            wait, until = waits.Turn, api.STAGE_DELIVERED
    elif intake.work.reply == pb.REPLY_INLINE:
        until = api.STAGE_ANSWERED
    wait(state, ticket, _RESPONSES[intake.verb], d, run, until, timeout, fold)


def release(state: State, ticket: Ticket, request: admin_pb2.ReleaseRequest) -> None:
    d = lookup.dispatch(state, request.dispatch)
    if d.id in state.live.parked:
        state.emit(ev.Unheld(dispatch=d.id, what=pb.BLOCKER_KIND_PARKED, by=ticket.caller.key_name))
    elif parked := [other.id for other in state.live.parked.values() if other.root == d.id]:
        raise Refusal(
            pb.REASON_WRONG_STATE,
            f"{d.id} is not parked itself; {parked[0]}, which it caused, is. Release that one.",
            dispatch=parked[0],
        )
    waits.Wait(state, ticket, admin_pb2.ReleaseResponse, d, "", api.STAGE_STORED, 0)
