"""Applies events to rows. It decides nothing, consults no default and refuses nothing.

Each function reads every row that may be cold before it changes any, so that replay can fetch and try again.
"""

from collections.abc import Callable

from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import types_pb2 as pb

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


class UnknownEvent(Exception):
    """The log was written by a later version."""


def evolve(state: Projection, event: ev.Event) -> str:
    """Applies the next event and returns its kind."""
    kind = event.WhichOneof("kind")
    if kind is None:
        raise UnknownEvent(f"event {event.position} is of a kind that this version does not know")
    EVOLVE[kind](state, event.dispatch, event)
    state.position = event.position
    state.serial = event.serial
    return kind


def _body(event: ev.Event) -> BodyRef | None:
    return (event.position, event.body_size) if event.HasField("body_size") else None


def _changed(state: Projection, d: Dispatch) -> None:
    state.dispatches.save(d.id, d)
    state.live.place(d)


def new_dispatch(id: str, event: ev.Event) -> Dispatch:
    admitted = event.admitted
    work, provenance = admitted.work, admitted.provenance
    # In order, because this many keywords would cost several times as much.
    d = Dispatch(
        id,
        admitted.session,
        work.agent,
        PENDING,
        event.at,
        work.SerializeToString(deterministic=True),
        _body(event),
        admitted.body_digest,
        admitted.lane,
        admitted.trace_id,
        work.key,
        admitted.key_ttl_seconds,
    )
    d.origin, d.key_name, d.source_agent = provenance.kind, provenance.key_name, provenance.source_agent
    d.declared_channel, d.declared_tool = provenance.declared_channel, provenance.declared_tool
    d.cause, d.after, d.steer = provenance.cause, admitted.after, admitted.steer
    if d.cause:
        d.source_session, d.source_run, d.root = (
            provenance.source_session,
            provenance.source_run,
            provenance.root,
        )
        d.hops = d.stamped_hops = provenance.hops
        d.parked, d.report_to, d.heir = admitted.parked, admitted.report_to, admitted.heir
        d.trace_started_at, d.outcome_state = admitted.trace_started_at, admitted.outcome_state
        if admitted.outcome_body:
            d.body = (admitted.outcome_body, admitted.outcome_body_size)
    if depth := admitted.depth:
        d.depth, d.child, d.content_digest = depth, admitted.child, admitted.content_digest
        d.lineage = tuple(admitted.lineage)
    if lease := admitted.lease:
        d.lease, d.lease_seconds = lease, admitted.lease_seconds
    if admitted.replaces or admitted.inherits:
        d.replaces, d.inherits = tuple(admitted.replaces), tuple(admitted.inherits)
    if work.targets or work.expect:
        d.targets, d.expect = tuple(work.targets), tuple(work.expect)
    if labels := work.labels:
        d.labels = dict(sorted(labels.items()))
    if announce_to := work.announce_to:
        d.announce_to = (announce_to,)
    return d


def _admitted(state: Projection, dispatch: str, event: ev.Event) -> None:
    d = new_dispatch(dispatch, event)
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
    admitted = event.admitted
    if request := admitted.request:
        state.requests.save(request, rows.Request(d.id, admitted.request_digest, d.stored_at))


def _folded(state: Projection, dispatch: str, event: ev.Event) -> None:
    folded = event.folded
    if folded.announce_to:
        d = state.dispatches.row(dispatch)
        d.announce_to += (folded.announce_to,)
        state.dispatches.save(d.id, d)
    if folded.request:
        state.requests.save(folded.request, rows.Request(dispatch, folded.request_digest, event.at))


def _subscribed(state: Projection, dispatch: str, event: ev.Event) -> None:
    subscribed = event.subscribed
    caller, callee = state.dispatches.rows((dispatch, subscribed.callee))
    call = state.subscription(caller, callee.id) or rows.Subscription(caller.id, callee.id, event.position, 0)
    call.reply, call.blocking, call.owned = subscribed.reply, subscribed.blocking, subscribed.owned
    call.steer_reply, call.exchanges = subscribed.steer_reply, subscribed.exchanges
    call.for_receipt = subscribed.for_receipt
    if subscribed.content_digest and caller.run:
        call.content_digest = subscribed.content_digest
        call.run, call.wake = caller.run.id, caller.run.wake
    if not callee.finished:
        call.route, call.reason = ev.ROUTE_UNSPECIFIED, ""
        if (call.reply != pb.REPLY_NONE or call.blocking) and caller.id not in callee.subscribers:
            callee.subscribers += (caller.id,)
            state.dispatches.save(callee.id, callee)
    if subscribed.fresh_key and caller.hops:
        caller.hops = 0
        state.dispatches.save(caller.id, caller)
    _save_call(state, caller, call)


def _outcome_routed(state: Projection, dispatch: str, event: ev.Event) -> None:
    routed = event.outcome_routed
    caller = state.dispatches.row(dispatch)
    call = state.subscription(caller, routed.callee)
    assert call
    call.route, call.blocking, call.for_receipt = routed.route, False, False
    call.reason = routed.reason or call.reason
    _save_call(state, caller, call)


def _save_call(state: Projection, caller: Dispatch, call: rows.Subscription) -> None:
    state.subscriptions.save(f"{caller.id}/{call.callee}", call)
    state.live.place_call(caller, call)


def _run_started(state: Projection, dispatch: str, event: ev.Event) -> None:
    started, at = event.run_started, event.at
    d = state.dispatches.row(dispatch)
    if d.state == WAITING:
        d.wakes += 1
        d.hops += 1
    d.state = RUNNING
    d.run = run = rows.Run(
        started.run, started.lease, started.lease_seconds, started.worker, started.attempts, at
    )
    if d.started_at:
        run.attempt, run.wake, run.outcomes = d.tries + 1, d.wakes, tuple(started.outcomes)
    if timeout_seconds := started.timeout_seconds:
        run.timeout_seconds = timeout_seconds
    if trace_id := started.trace_id:
        d.trace_id, d.trace_started_at = trace_id, at
    if not d.started_at:
        d.started_at = d.delivered_at = at
        d.path = d.path or pb.PATH_QUEUED
        d.steer = False
    state.live.place_run(d, run)
    _changed(state, d)


def _run_stopped(state: Projection, dispatch: str, event: ev.Event) -> None:
    d = state.dispatches.row(dispatch)
    assert d.run
    d.run.stop_reason = event.run_stopped.reason
    state.dispatches.save(d.id, d)


def _run_ended(state: Projection, dispatch: str, event: ev.Event) -> None:
    ended = event.run_ended
    d = state.dispatches.row(dispatch)
    run = d.run
    assert run
    run.end = end = ended.end
    run.ended_at = event.at
    state.live.place_run(d, run)
    d.progress_count += ended.progress_count
    if end == pb.RUN_END_RETURNED or end == pb.RUN_END_FAILED:
        d.consumed_at = d.consumed_at or run.ended_at
    if not (following := ended.next):
        if not d.finished:
            # Finished comes next, and files the row.
            return
    else:
        d.state, d.result = following, _body(event)
        if end == pb.RUN_END_RETURNED or end == pb.RUN_END_FAILED:
            d.returned_run = run.id
        if following == WAITING:
            d.tries, d.spent, d.was_lost, d.backoff_seconds = 0, 0, False, 0.0
            d.wake_on_first = ended.wake_on_first
        else:
            d.tries += 1
            d.spent += ended.charged
            d.was_lost = d.was_lost or (ended.charged and end == pb.RUN_END_LOST)
            d.backoff_seconds = ended.backoff_seconds
    _changed(state, d)


def _finished(state: Projection, dispatch: str, event: ev.Event) -> None:
    finished = event.finished
    d = state.dispatches.row(dispatch)
    session = state.sessions.row(d.session)
    d.state, d.answered_at = finished.state, event.at
    if not finished.keeps_result:
        d.result = _body(event)
    unsuccessful = ""
    if d.state != COMPLETED:
        d.reason, d.ended_by, d.quiet = finished.reason, finished.by, finished.quiet
        unsuccessful = d.id
    if d.run and session.unsuccessful != unsuccessful:
        session.unsuccessful = unsuccessful
        state.sessions.save(session.id, session)
    _changed(state, d)


def _offered(state: Projection, dispatch: str, event: ev.Event) -> None:
    d = state.dispatches.row(dispatch)
    d.offered_to, d.delivered_at, d.path = event.offered.run, event.at, pb.PATH_STEERED
    _changed(state, d)


def _consumed(state: Projection, dispatch: str, event: ev.Event) -> None:
    d = state.dispatches.row(dispatch)
    d.consumed_at = event.at
    host = state.dispatches.row(ids.dispatch_of(event.consumed.run))
    if host is not d:
        d.state, d.host, d.offered_to, d.steer = RUNNING, host.id, "", False
        d.delivered_at, d.path = d.delivered_at or event.at, d.path or pb.PATH_QUEUED
        if d.origin == pb.ORIGIN_USER and host.hops:
            host.hops = 0
            state.dispatches.save(host.id, host)
    _changed(state, d)


def _requeued(state: Projection, dispatch: str, event: ev.Event) -> None:
    d = state.dispatches.row(dispatch)
    d.offered_to, d.steer, d.path = "", False, pb.PATH_REQUEUED
    _changed(state, d)


def _parked(state: Projection, dispatch: str, event: ev.Event) -> None:
    d = state.dispatches.row(dispatch)
    d.parked = True
    _changed(state, d)


def _unheld(state: Projection, dispatch: str, event: ev.Event) -> None:
    d = state.dispatches.row(dispatch)
    state.live.tie(d, False)
    if event.unheld.what == pb.BLOCKER_KIND_AFTER:
        d.after = ""
    elif event.unheld.what == pb.BLOCKER_KIND_REPORT:
        d.report_to = ""
    else:
        d.parked, d.hops = False, 0
    _changed(state, d)


def _effect_begun(state: Projection, dispatch: str, event: ev.Event) -> None:
    begun, at = event.effect_begun, event.at
    id, target = begun.effect, begun.target
    d = state.dispatches.row(dispatch)
    earlier = state.effect(id)
    effect = rows.Effect(
        id,
        d.agent,
        pb.EFFECT_STATE_INTENDED,
        event.serial,
        begun.run,
        at,
        begun.request_id,
        target,
        begun.digest,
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
        if begun.target_scope and not earlier:
            state.target_effects.save(target + ids.SEPARATOR + effect.key, rows.Pointer(d.id, id))


def _adopt(state: Projection, d: Dispatch, effect: str) -> None:
    if ids.dispatch_of(effect) != d.id and effect not in d.adopted:
        d.adopted += (effect,)
        state.dispatches.save(d.id, d)


def _effect_reused(state: Projection, dispatch: str, event: ev.Event) -> None:
    _adopt(state, state.dispatches.row(dispatch), event.effect_reused.effect)


def _effect_ended(state: Projection, dispatch: str, event: ev.Event) -> None:
    ended = event.effect_ended
    effect = state.effect(ended.effect)
    assert effect
    effect.state, effect.ended_at, effect.output = ended.state, event.at, _body(event)
    state.effects.save(effect.id, effect)
    hold = effect.target and state.live.held.get(effect.target)
    if hold and effect.id in hold.unreported:
        if ended.by:
            hold.unreported = tuple(id for id in hold.unreported if id != effect.id)
        else:
            hold.closed_at, hold.closed_seconds = event.at, ended.closed_seconds
        state.targets.save(hold.name, hold)


def _target_taken(state: Projection, dispatch: str, event: ev.Event) -> None:
    taken = event.target_taken
    if former := state.live.held.get(taken.target):
        state.live.place_target(former, False)
    target = rows.Target(
        taken.target,
        True,
        taken.run,
        taken.agent,
        event.serial,
        taken.previous_run,
        taken.previous_agent,
        tuple(taken.lenders),
    )
    state.targets.save(target.name, target)
    state.live.place_target(target, True)


def _target_released(state: Projection, dispatch: str, event: ev.Event) -> None:
    target = state.live.held[event.target_released.target]
    state.live.place_target(target, False)
    target.held, target.lenders, target.unreported = False, (), ()
    state.targets.save(target.name, target)


def _noticed(state: Projection, dispatch: str, event: ev.Event) -> None:
    notice = event.noticed.notice
    d = state.dispatches.row(dispatch)
    kept = rows.Notice(notice.id, notice.message, notice.target, notice.holder_run, notice.refused_run)
    d.notices = (*d.notices, kept)[-_NOTICES_KEPT:]
    state.dispatches.save(d.id, d)


def _session_opened(state: Projection, dispatch: str, event: ev.Event) -> None:
    opened = event.session_opened
    session = rows.Session(
        opened.session,
        opened.agent,
        opened.kind,
        opened.name,
        opened.origin,
        opened.made_by,
        event.at,
        dispatch,
        opened.depth,
        tuple(opened.lineage),
    )
    state.sessions.add(session.id, session)
    if opened.address:
        state.addresses.save(opened.address, rows.Address(session.id))


def _session_closed(state: Projection, dispatch: str, event: ev.Event) -> None:
    session = state.sessions.row(event.session_closed.session)
    session.closed_at = event.at
    state.sessions.save(session.id, session)


def policy_values(policy: pb.Policy) -> rows.PolicyValues:
    return {field.name: value for field, value in policy.ListFields()}


def _policy_set(state: Projection, dispatch: str, event: ev.Event) -> None:
    changed = event.policy_set
    former = state.agents.get(changed.agent) or rows.Agent(changed.agent)
    values = policy_values(changed.policy)
    layers = (values, former.declared) if changed.operator else (former.operator, values)
    state.agents.save(changed.agent, rows.Agent(changed.agent, *layers))
    state.policies.pop(changed.agent, None)


def _target_rule_set(state: Projection, dispatch: str, event: ev.Event) -> None:
    rule = event.target_rule_set
    state.target_rules.save(rule.pattern, rows.TargetRule(rule.pattern, tuple(rule.agents), rule.removed))


def _evidence_only(state: Projection, dispatch: str, event: ev.Event) -> None:
    """It tells what happened, and changes no row."""


EVOLVE: dict[str, Callable[[Projection, str, ev.Event], None]] = {
    "admitted": _admitted,
    "folded": _folded,
    "subscribed": _subscribed,
    "outcome_routed": _outcome_routed,
    "run_started": _run_started,
    "run_stopped": _run_stopped,
    "run_ended": _run_ended,
    "finished": _finished,
    "offered": _offered,
    "consumed": _consumed,
    "requeued": _requeued,
    "parked": _parked,
    "unheld": _unheld,
    "effect_begun": _effect_begun,
    "effect_reused": _effect_reused,
    "effect_ended": _effect_ended,
    "target_taken": _target_taken,
    "target_released": _target_released,
    "noticed": _noticed,
    "session_opened": _session_opened,
    "session_closed": _session_closed,
    "policy_set": _policy_set,
    "target_rule_set": _target_rule_set,
    "late_result": _evidence_only,
    "refused": _evidence_only,
    "noted": _evidence_only,
    "erased": _evidence_only,
}
