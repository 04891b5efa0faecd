"""Applies events to rows. It decides nothing, consults no default and refuses nothing.

Each function reads every row that may be cold before it changes any, so that replay can fetch and try again.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from ..events.packing import encode
from . import ids, rows
from .live import Live
from .policy import Policies
from .rows import COMPLETED, PENDING, RUNNING, WAITING, BodyRef, Dispatch
from .tables import Tables

_NOTICES_KEPT = 20


class Projection(Tables):
    """The rows and their indexes at one position of the log: all that replay needs."""

    def __init__(self, position: int = 0, serial: int = 0) -> None:
        super().__init__()
        self.position = position
        self.serial = serial
        self.live = Live()
        self.policies = Policies(self.agents)

    def index(self) -> None:
        """Builds the indexes, once, when the open rows have been installed."""
        for d in sorted((d for d in self.dispatches.values() if d and d.is_open()), key=lambda d: d.id):
            self.live.add(d)
            if run := d.live_run:
                self.live.place_run(d, run)
            for call in self.calls(d):
                self.live.place_call(d, call)
        for target in self.targets.values():
            if target and target.held:
                self.live.place_target(target, True)


def evolve(state: Projection, event: ev.Event) -> None:
    EVOLVE[type(event)](state, event)
    state.position = event.position
    state.serial = event.serial


def _body(event: ev.Event) -> BodyRef | None:
    return None if event.body_size is None else (event.position, event.body_size)


def _changed(state: Projection, d: Dispatch) -> None:
    state.dispatches.save(d.id, d)
    state.live.place(d)


def new_dispatch(id: str, event: ev.Admitted) -> Dispatch:
    work, stamp = event.work, event.provenance
    # In order, because this many keywords would cost several times as much.
    d = Dispatch(
        id,
        event.session,
        work.agent,
        PENDING,
        event.at,
        encode(work),
        _body(event),
        event.body_digest,
        event.lane,
        event.trace_id,
        work.key,
        event.key_ttl_seconds,
    )
    d.origin, d.key_name, d.source_agent = stamp.kind, stamp.key_name, stamp.source_agent
    d.declared_channel, d.declared_tool = stamp.declared_channel, stamp.declared_tool
    d.after, d.steer, d.targets, d.expect = event.after, event.steer, work.targets, work.expect
    if stamp.cause:
        d.source_session, d.source_run = stamp.source_session, stamp.source_run
        d.cause, d.root, d.hops, d.stamped_hops = stamp.cause, stamp.root, stamp.hops, stamp.hops
        d.parked, d.report_to, d.heir = event.parked, event.report_to, event.heir
        d.trace_started_at, d.outcome_state = event.trace_started_at, event.outcome_state
        if event.outcome_body:
            d.body = (event.outcome_body, event.outcome_body_size)
    if event.depth:
        d.depth, d.child, d.content_digest = event.depth, event.child, event.content_digest
        d.lineage = event.lineage
    if event.lease:
        d.lease, d.lease_seconds = event.lease, event.lease_seconds
    d.replaces, d.inherits, d.labels = event.replaces, event.inherits, work.labels or None
    if work.announce_to:
        d.announce_to = (work.announce_to,)
    return d


def _admitted(state: Projection, event: ev.Admitted) -> None:
    d = new_dispatch(event.dispatch, event)
    # An open dispatch keeps its session in memory.
    state.sessions.row(d.session)
    if d.origin == pb.ORIGIN_ANNOUNCE:
        cause = state.dispatches.row(d.cause)
        cause.announce_to = tuple(agent for agent in cause.announce_to if agent != d.agent)
        state.dispatches.save(cause.id, cause)
    state.dispatches.add(d.id, d)
    state.live.add(d)
    if d.key:
        state.work_keys.save(d.agent + ids.SEPARATOR + d.key, rows.Pointer(d.id))
    if event.request:
        state.requests.save(event.request, rows.Request(d.id, event.request_digest, event.at))


def _folded(state: Projection, event: ev.Folded) -> None:
    if event.announce_to:
        d = state.dispatches.row(event.dispatch)
        d.announce_to += (event.announce_to,)
        state.dispatches.save(d.id, d)
    if event.request:
        state.requests.save(event.request, rows.Request(event.dispatch, event.request_digest, event.at))


def _subscribed(state: Projection, event: ev.Subscribed) -> None:
    caller, callee = state.dispatches.rows((event.dispatch, event.callee))
    call = state.subscription(caller, callee.id) or rows.Subscription(caller.id, callee.id, event.position, 0)
    call.reply, call.blocking, call.owned = event.reply, event.blocking, event.owned
    call.steer_reply, call.exchanges = event.steer_reply, event.exchanges
    call.for_receipt = event.for_receipt
    if event.content_digest and caller.run:
        call.content_digest = event.content_digest
        call.run, call.wake = caller.run.id, caller.run.wake
    if not callee.finished:
        call.route, call.reason = ev.ROUTE_UNSPECIFIED, ""
        if (call.reply != pb.REPLY_NONE or call.blocking) and caller.id not in callee.subscribers:
            callee.subscribers += (caller.id,)
            state.dispatches.save(callee.id, callee)
    if event.fresh_key and caller.hops:
        caller.hops = 0
        state.dispatches.save(caller.id, caller)
    _save_call(state, caller, call)


def _outcome_routed(state: Projection, event: ev.OutcomeRouted) -> None:
    caller = state.dispatches.row(event.dispatch)
    call = state.subscription(caller, event.callee)
    assert call
    call.route, call.blocking, call.for_receipt = event.route, False, False
    call.reason = event.reason or call.reason
    _save_call(state, caller, call)


def _save_call(state: Projection, caller: Dispatch, call: rows.Subscription) -> None:
    state.subscriptions.save(f"{caller.id}/{call.callee}", call)
    state.live.place_call(caller, call)


def _run_started(state: Projection, event: ev.RunStarted) -> None:
    d = state.dispatches.row(event.dispatch)
    if d.state == WAITING:
        d.wakes += 1
        d.hops += 1
    d.state = RUNNING
    d.run = run = rows.Run(
        event.run, event.lease, event.lease_seconds, event.worker, event.attempts, event.at
    )
    run.timeout_seconds = event.timeout_seconds
    if d.started_at:
        run.attempt, run.wake, run.outcomes = d.tries + 1, d.wakes, event.outcomes
    if event.trace_id:
        d.trace_id, d.trace_started_at = event.trace_id, event.at
    if not d.started_at:
        d.started_at = d.delivered_at = event.at
        d.path = d.path or pb.PATH_QUEUED
        d.steer = False
    state.live.place_run(d, run)
    _changed(state, d)


def _run_stopped(state: Projection, event: ev.RunStopped) -> None:
    d = state.dispatches.row(event.dispatch)
    assert d.run
    d.run.stop_reason = event.reason
    state.dispatches.save(d.id, d)


def _run_ended(state: Projection, event: ev.RunEnded) -> None:
    d = state.dispatches.row(event.dispatch)
    run = d.run
    assert run
    run.end = end = event.end
    run.ended_at = event.at
    state.live.place_run(d, run)
    d.progress_count += event.progress_count
    if end == pb.RUN_END_RETURNED or end == pb.RUN_END_FAILED:
        d.consumed_at = d.consumed_at or run.ended_at
    if not (following := event.next):
        if not d.finished:
            # Finished comes next, and files the row.
            return
    else:
        d.state, d.result = following, _body(event)
        if end == pb.RUN_END_RETURNED or end == pb.RUN_END_FAILED:
            d.returned_run = run.id
        if following == WAITING:
            d.tries, d.spent, d.was_lost, d.backoff_seconds = 0, 0, False, 0.0
            d.wake_on_first = event.wake_on_first
        else:
            d.tries += 1
            d.spent += event.charged
            d.was_lost = d.was_lost or (event.charged and end == pb.RUN_END_LOST)
            d.backoff_seconds = event.backoff_seconds
    _changed(state, d)


def _finished(state: Projection, event: ev.Finished) -> None:
    d = state.dispatches.row(event.dispatch)
    session = state.sessions.row(d.session)
    d.state, d.answered_at = event.state, event.at
    if not event.keeps_result:
        d.result = _body(event)
    unsuccessful = ""
    if d.state != COMPLETED:
        d.reason, d.ended_by, d.quiet = event.reason, event.by, event.quiet
        unsuccessful = d.id
    if d.run and session.unsuccessful != unsuccessful:
        session.unsuccessful = unsuccessful
        state.sessions.save(session.id, session)
    _changed(state, d)


def _offered(state: Projection, event: ev.Offered) -> None:
    d = state.dispatches.row(event.dispatch)
    d.offered_to, d.delivered_at, d.path = event.run, event.at, pb.PATH_STEERED
    _changed(state, d)


def _consumed(state: Projection, event: ev.Consumed) -> None:
    d = state.dispatches.row(event.dispatch)
    d.consumed_at = event.at
    host = state.dispatches.row(ids.dispatch_of(event.run))
    if host is not d:
        d.state, d.host, d.offered_to, d.steer = RUNNING, host.id, "", False
        d.delivered_at, d.path = d.delivered_at or event.at, d.path or pb.PATH_QUEUED
        if d.origin == pb.ORIGIN_USER and host.hops:
            host.hops = 0
            state.dispatches.save(host.id, host)
    _changed(state, d)


def _requeued(state: Projection, event: ev.Requeued) -> None:
    d = state.dispatches.row(event.dispatch)
    d.offered_to, d.steer, d.path = "", False, pb.PATH_REQUEUED
    _changed(state, d)


def _parked(state: Projection, event: ev.Parked) -> None:
    d = state.dispatches.row(event.dispatch)
    d.parked = True
    _changed(state, d)


def _unheld(state: Projection, event: ev.Unheld) -> None:
    d = state.dispatches.row(event.dispatch)
    state.live.tie(d, False)
    if event.what == pb.BLOCKER_KIND_AFTER:
        d.after = ""
    elif event.what == pb.BLOCKER_KIND_REPORT:
        d.report_to = ""
    else:
        d.parked, d.hops = False, 0
    _changed(state, d)


def _effect_begun(state: Projection, event: ev.EffectBegun) -> None:
    id, target = event.effect, event.target
    d = state.dispatches.row(event.dispatch)
    earlier = state.effect(id)
    effect = rows.Effect(
        id,
        d.agent,
        pb.EFFECT_STATE_INTENDED,
        event.serial,
        event.run,
        event.at,
        event.request_id,
        target,
        event.digest,
    )
    if earlier:
        effect.serial, effect.attempt = earlier.serial, earlier.attempt + 1
        _adopt(state, d, id)
    state.effects.save(id, effect)
    if target:
        hold = state.live.held[target]
        if id not in hold.unreported:
            hold.unreported += (id,)
            state.targets.save(target, hold)
        if event.target_scope and not earlier:
            state.target_effects.save(target + ids.SEPARATOR + effect.key, rows.Pointer(d.id, id))


def _adopt(state: Projection, d: Dispatch, effect: str) -> None:
    if ids.dispatch_of(effect) != d.id and effect not in d.adopted:
        d.adopted += (effect,)
        state.dispatches.save(d.id, d)


def _effect_reused(state: Projection, event: ev.EffectReused) -> None:
    _adopt(state, state.dispatches.row(event.dispatch), event.effect)


def _effect_ended(state: Projection, event: ev.EffectEnded) -> None:
    effect = state.effect(event.effect)
    assert effect
    effect.state, effect.ended_at, effect.output = event.state, event.at, _body(event)
    state.effects.save(effect.id, effect)
    hold = effect.target and state.live.held.get(effect.target)
    if hold and effect.id in hold.unreported:
        if event.by:
            hold.unreported = tuple(id for id in hold.unreported if id != effect.id)
        else:
            hold.closed_at, hold.closed_seconds = event.at, event.closed_seconds
        state.targets.save(hold.name, hold)


def _target_taken(state: Projection, event: ev.TargetTaken) -> None:
    if former := state.live.held.get(event.target):
        state.live.place_target(former, False)
    target = rows.Target(
        event.target,
        True,
        event.run,
        event.agent,
        event.serial,
        event.previous_run,
        event.previous_agent,
        event.lenders,
    )
    state.targets.save(target.name, target)
    state.live.place_target(target, True)


def _target_released(state: Projection, event: ev.TargetReleased) -> None:
    target = state.live.held[event.target]
    state.live.place_target(target, False)
    target.held, target.lenders, target.unreported = False, (), ()
    state.targets.save(target.name, target)


def _noticed(state: Projection, event: ev.Noticed) -> None:
    d = state.dispatches.row(event.dispatch)
    d.notices = (*d.notices, event.notice)[-_NOTICES_KEPT:]
    state.dispatches.save(d.id, d)


def _session_opened(state: Projection, event: ev.SessionOpened) -> None:
    session = rows.Session(
        event.session,
        event.agent,
        event.kind,
        event.name,
        event.origin,
        event.made_by,
        event.at,
        event.dispatch,
        event.depth,
        event.lineage,
    )
    state.sessions.add(session.id, session)
    if event.address:
        state.addresses.save(event.address, rows.Address(session.id))


def _session_closed(state: Projection, event: ev.SessionClosed) -> None:
    session = state.sessions.row(event.session)
    session.closed_at = event.at
    state.sessions.save(session.id, session)


def _policy_set(state: Projection, event: ev.PolicySet) -> None:
    former = state.agents.get(event.agent) or rows.Agent(event.agent)
    values = {name: value for name, value in asdict(event.policy).items() if value is not None}
    layers = (values, former.declared) if event.operator else (former.operator, values)
    state.agents.save(event.agent, rows.Agent(event.agent, *layers))
    state.policies.pop(event.agent, None)


def _target_rule_set(state: Projection, event: ev.TargetRuleSet) -> None:
    state.target_rules.save(event.pattern, rows.TargetRule(event.pattern, event.agents, event.removed))


def _evidence_only(state: Projection, event: ev.Event) -> None:
    """It tells what happened, and changes no row."""


EVOLVE: dict[type[ev.Event], Callable[[Projection, Any], None]] = {
    ev.Admitted: _admitted,
    ev.Folded: _folded,
    ev.Subscribed: _subscribed,
    ev.OutcomeRouted: _outcome_routed,
    ev.RunStarted: _run_started,
    ev.RunStopped: _run_stopped,
    ev.RunEnded: _run_ended,
    ev.Finished: _finished,
    ev.Offered: _offered,
    ev.Consumed: _consumed,
    ev.Requeued: _requeued,
    ev.Parked: _parked,
    ev.Unheld: _unheld,
    ev.EffectBegun: _effect_begun,
    ev.EffectReused: _effect_reused,
    ev.EffectEnded: _effect_ended,
    ev.TargetTaken: _target_taken,
    ev.TargetReleased: _target_released,
    ev.Noticed: _noticed,
    ev.SessionOpened: _session_opened,
    ev.SessionClosed: _session_closed,
    ev.PolicySet: _policy_set,
    ev.TargetRuleSet: _target_rule_set,
    ev.LateResult: _evidence_only,
    ev.Refused: _evidence_only,
    ev.Noted: _evidence_only,
    ev.Erased: _evidence_only,
}
