"""Rows as callers see them. Each function fills in a message of the answer that is being built."""

from collections.abc import Iterable
from functools import partial
from itertools import islice

from msgspec.structs import asdict

from turnkeeper.v1 import types_pb2 as pb
from turnkeeper.v1 import views_pb2

from ..events import kinds as ev
from ..events.packing import decode_work
from . import claims, inheritance, limits, rows, sizes, steering, traces
from .refusals import listed, quoted
from .rows import COMPLETED, FAILED, PENDING, WAITING, BodyRef, Dispatch
from .state import State, Ticket

_EVIDENCE = 100
_NAMED = 20
# Roughly what a message takes in an answer apart from its body.
_FRAMING_BYTES = 400

_WHY = {
    pb.BLOCKER_KIND_NO_WORKER: "No worker serves {agent}. Start one, such as `turnkeeper work AGENT -- CMD`.",
    pb.BLOCKER_KIND_WORKERS_BUSY: "No worker of {agent} can take it now.",
    pb.BLOCKER_KIND_SESSION: "Its session is running {others}.",
    pb.BLOCKER_KIND_EARLIER: "It comes after {others} in its session.",
    pb.BLOCKER_KIND_SLOT: "{agent} has as many live runs as `max_live` allows: {others}.",
    pb.BLOCKER_KIND_TARGET: "{target} is held by {others}.",
    pb.BLOCKER_KIND_RESERVED: "{others} has waited longer for the same claims, and goes first.",
    pb.BLOCKER_KIND_BACKOFF: "It pauses before its next attempt.",
    pb.BLOCKER_KIND_AFTER: "It starts when {others} has completed.",
    pb.BLOCKER_KIND_PARKED: "{others} is parked, as its chain of messages passed the hop budget. "
    "If that is no loop, let it go on with `turnkeeper release`.",
    pb.BLOCKER_KIND_JOIN: "It waits for the outcome of {others}.",
    pb.BLOCKER_KIND_REPORT: "It is a report, which {others} reads together with the outcome.",
    pb.BLOCKER_KIND_STOPPING: "It replaces {others}, which has not stopped yet.",
}


def open_answer(ticket: Ticket) -> None:
    ticket.room = -1 if ticket.caller.role == "reader" else limits.ANSWER_BYTES


def body(state: State, ticket: Ticket, out: pb.Body, ref: BodyRef | None) -> None:
    if ref is None:
        return
    position, size = ref
    if size > ticket.room:
        out.ref, out.size = position, size
        return
    ticket.room -= size + _FRAMING_BYTES
    if recent := state.bodies.get(position):
        out.data = recent[1]
        if recent[0]:
            out.content_type = recent[0]
    else:
        out.ref, out.size = position, size
        state.wanted_bodies.append(out)


def provenance(out: pb.Provenance, d: Dispatch) -> None:
    out.kind, out.key_name = d.origin, d.key_name
    if d.source_agent:
        out.source_agent = d.source_agent
    if d.cause:
        out.source_session, out.source_run = d.source_session, d.source_run
        out.cause, out.root, out.hops = d.cause, d.root, d.stamped_hops
    if d.declared_channel or d.declared_tool:
        out.declared_channel, out.declared_tool = d.declared_channel, d.declared_tool


def outcome_provenance(out: pb.Provenance | ev.Provenance, d: Dispatch) -> None:
    """Where an outcome comes from: the same whether it is returned, joined or put in an inbox."""
    out.kind = pb.ORIGIN_CHILD_RESULT if d.child else pb.ORIGIN_REPLY
    out.source_agent, out.source_session, out.source_run = d.agent, d.session, d.run.id if d.run else ""
    out.cause, out.root, out.hops, out.key_name = d.id, d.root or d.id, d.hops + 1, d.key_name
    out.declared_channel, out.declared_tool = d.declared_channel, d.declared_tool


def message(state: State, ticket: Ticket, out: pb.Message, d: Dispatch) -> None:
    out.dispatch, out.key = d.id, d.key
    body(state, ticket, out.body, d.body)
    provenance(out.provenance, d)
    if d.labels:
        out.labels.update(d.labels)
    if d.outcome_state:
        out.outcome_state = d.outcome_state


def work(out: pb.Work, d: Dispatch) -> None:
    decode_work(d.work).fill(out)


def effect(out: pb.Effect, row: rows.Effect) -> None:
    out.id, out.key, out.state, out.run, out.agent = row.id, row.key, row.state, row.run, row.agent
    out.begun_at, out.ended_at = row.begun_at, row.ended_at
    if row.target:
        out.target = row.target


def effect_with_output(state: State, ticket: Ticket, out: pb.Effect, row: rows.Effect) -> None:
    effect(out, row)
    body(state, ticket, out.output, row.output)


def outcome(
    state: State, ticket: Ticket, out: pb.Outcome, d: Dispatch, reader: Dispatch | None = None
) -> None:
    out.dispatch, out.agent, out.state, out.key = d.id, d.agent, d.state, d.key
    body(state, ticket, out.body, d.result)
    if d.reason:
        out.reason = d.reason
    if d.started_at:
        out.duration_seconds = max(0, d.answered_at - d.started_at) / 1e6
    if d.progress_count:
        out.progress_count = d.progress_count
    if effects := inheritance.own_effects(state, d):
        out.effect_count = len(effects)
        for row in effects[:_EVIDENCE]:
            effect(out.effects.add(), row)
    if d.id in state.subscriptions:
        children = [call.callee for call in state.calls(d) if call.owned]
        out.child_count = len(children)
        out.children.extend(children[:_EVIDENCE])
    if reader:
        outcome_provenance(out.provenance, d)
        for report in steering.reports_on(state, reader, d.id):
            message(state, ticket, out.reports.add(), report)


def _joined_outcome(state: State, ticket: Ticket, out: pb.Outcome, reader: Dispatch, d: Dispatch) -> None:
    call = state.subscription(reader, d.id)
    if call and call.reason:
        out.dispatch, out.agent, out.key, out.state, out.reason = d.id, d.agent, d.key, FAILED, call.reason
        out.provenance.kind = pb.ORIGIN_SYSTEM
        for report in steering.reports_on(state, reader, d.id):
            message(state, ticket, out.reports.add(), report)
    else:
        outcome(state, ticket, out, d, reader)


def blockers(state: State, d: Dispatch) -> list[pb.Blocker]:
    blocks = list(claims.blockers(state, d)) if d.state in (PENDING, WAITING) else []
    if state.live.parked and (parked := [p.id for p in state.live.parked.values() if p.root == d.id]):
        blocks.append(claims.Block(pb.BLOCKER_KIND_PARKED, parked))
    return [blocker(d, block) for block in blocks]


def blocker(d: Dispatch, block: claims.Block) -> pb.Blocker:
    others = list(islice(block.others, _NAMED))
    sentence = _WHY[block.kind].format(
        agent=quoted(d.agent), others=listed(others), target=quoted(block.target)
    )
    return pb.Blocker(kind=block.kind, message=sentence, dispatches=others, target=block.target)


def stops(dispatches: Iterable[Dispatch]) -> list[pb.Stop]:
    runs = (d.run for d in dispatches if d.run and d.run.stop_reason)
    return [
        pb.Stop(run=run.id, end=run.end, reason=run.stop_reason) for run in islice(runs, limits.LIST_ITEMS)
    ]


def stages(out: pb.Receipt, d: Dispatch) -> None:
    out.dispatch, out.session, out.agent = d.id, d.session, d.agent
    out.state, out.stored_at = d.state, d.stored_at
    if d.delivered_at:
        out.delivered_at, out.path, out.consumed_at = d.delivered_at, d.path, d.consumed_at
    out.answered_at = d.answered_at


def receipt(
    state: State, ticket: Ticket, out: pb.Receipt, d: Dispatch, reader: Dispatch | None = None
) -> None:
    stages(out, d)
    if d.state >= COMPLETED:
        if reader and reader.id in state.live.reports:
            sizes.fit(state, ticket, out.outcome, partial(outcome, state, ticket, out.outcome, d, reader))
        else:
            outcome(state, ticket, out.outcome, d, reader)
    if d.state < COMPLETED or state.live.parked:
        out.blockers.extend(blockers(state, d))
    if d.replaces:
        out.stops.extend(stops(state.dispatches.rows(d.replaces)))


def hold(out: pb.Hold, target: rows.Target) -> None:
    out.target, out.fence = target.name, target.fence
    out.previous_run, out.previous_agent = target.previous_run, target.previous_agent


def holds(state: State, run: str) -> list[pb.Hold]:
    found = []
    for _, target in sorted(state.live.holds.of(run).items()):
        found.append(out := pb.Hold())
        hold(out, target)
    return found


def notice(row: ev.Notice) -> pb.Notice:
    return pb.Notice(**asdict(row))


def grant(state: State, ticket: Ticket, out: pb.Run, d: Dispatch) -> None:
    if d.wakes or d.tries or d.inherits or state.live.inboxes[d.session].offered:
        sizes.fit(state, ticket, out, partial(_grant, state, ticket, out, d))
    else:
        _grant(state, ticket, out, d)


def _grant(state: State, ticket: Ticket, out: pb.Run, d: Dispatch) -> None:
    run = d.run
    assert run
    out.id, out.token, out.agent, out.session = run.id, state.tokens.of(run.id), d.agent, d.session
    out.attempt, out.traceparent = run.attempt, traces.traceparent(d, run.id)
    message(state, ticket, out.message, d)
    if run.id in state.live.holds:
        out.holds.extend(holds(state, run.id))
    if state.live.inboxes[d.session].offered:
        for guest in steering.offered_to(state, d):
            message(state, ticket, out.steers.add(), guest)
    if d.notices:
        out.notices.extend(map(notice, d.notices))
    if d.wakes or d.tries or d.inherits:
        out.wake = run.wake
        for callee in state.dispatches.rows(run.outcomes):
            _joined_outcome(state, ticket, out.outcomes.add(), d, callee)
        _history(state, ticket, out.history, d, set(run.outcomes))


def _history(state: State, ticket: Ticket, out: pb.History, d: Dispatch, handed: set[str]) -> None:
    out.SetInParent()
    last = -limits.LIST_ITEMS
    for guest in steering.in_order(state.live.guests.of(d.id).values())[last:]:
        if not (guest.report_to and guest.cause in handed):
            message(state, ticket, out.steers.add(), guest)
    calls = state.calls(d)[last:]
    for call, callee in zip(calls, state.dispatches.rows(call.callee for call in calls), strict=True):
        stages(earlier := out.calls.add(), callee)
        if call.route == ev.ROUTE_READ and (callee.finished or call.reason):
            _joined_outcome(state, ticket, earlier.outcome, d, callee)
            earlier.outcome.ClearField("reports")
    effects = {
        row.id: row for row in (*inheritance.effects(state, d.inherits), *inheritance.own_effects(state, d))
    }
    for row in list(effects.values())[last:]:
        effect_with_output(state, ticket, out.effects.add(), row)


def run_status(state: State, ticket: Ticket, out: views_pb2.RunStatus, d: Dispatch) -> None:
    run = d.run
    if run is None:
        return
    out.id, out.worker, out.attempt, out.wake = run.id, run.worker, run.attempt, run.wake
    out.started_at, out.ended_at, out.end, out.stop_reason = (
        run.started_at,
        run.ended_at,
        run.end,
        run.stop_reason,
    )
    out.holds.extend(holds(state, run.id))
    if run.end:
        return
    out.waits_for.extend(islice(state.live.blocked.of(d.id), _NAMED))
    out.silent = is_silent(state, d)
    if activity := state.activity.get(run.id):
        out.progress_at = activity.progress_at
        out.progress = "" if ticket.caller.role == "reader" else activity.progress


def is_silent(state: State, d: Dispatch) -> bool:
    """A run that is blocked in a wait has nothing to report."""
    assert d.run
    activity = state.activity.get(d.run.id)
    heard_at = max(d.run.started_at, state.loaded_at, activity.active_at if activity else 0)
    limit = state.policies[d.agent].silence_seconds
    return not state.live.is_blocked(d.id) and 0 < limit * 1e6 <= state.now - heard_at


def dispatch(state: State, ticket: Ticket, out: views_pb2.Dispatch, d: Dispatch) -> None:
    receipt(state, ticket, out.receipt, d)
    message(state, ticket, out.message, d)
    run_status(state, ticket, out.run, d)
    work(out.work, d)
    out.child, out.entered, out.host, out.trace_id = d.child, bool(d.lease), d.host, d.trace_id
    out.notices.extend(map(notice, d.notices))


def session(state: State, ticket: Ticket, out: views_pb2.Session, row: rows.Session) -> None:
    out.id, out.agent, out.kind, out.name = row.id, row.agent, row.kind, row.name
    out.origin, out.made_by, out.parent = row.origin, row.made_by, row.parent
    out.opened_at, out.closed_at = row.opened_at, row.closed_at
    if inbox := state.live.inboxes.get(row.id):
        out.unfinished = len(inbox.members) - bool(inbox.running and inbox.running.finished)
        if inbox.running:
            run_status(state, ticket, out.run, inbox.running)


def agent(state: State, out: views_pb2.Agent, name: str) -> None:
    out.name = name
    out.policy.CopyFrom(pb.Policy(**asdict(state.policies[name])))
    for field, value in state.agents.row(name).operator.items():
        setattr(out.operator_policy, field, value)
    servers = state.servers.of(name)
    out.worker_count = len(servers)
    for lease in islice(servers.values(), _EVIDENCE):
        live_runs = len(state.live.leased.of(lease.id))
        out.workers.add(
            name=lease.worker, capacity=lease.capacity, live_runs=live_runs, renewed_at=lease.renewed_at
        )
    states = [d.state for d in state.live.by_agent.of(name).values()]
    out.live_runs, out.pending, out.waiting = (
        len(state.live.slots.of(name)),
        states.count(PENDING),
        states.count(WAITING),
    )
