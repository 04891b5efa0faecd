"""Starting runs: the oldest dispatch that can start, again and again."""

from collections.abc import Hashable
from functools import partial
from heapq import heappop, heappush

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import claims, ids, outcomes, steering, targets, traces, workers
from .claims import Block
from .rows import FAILED, PENDING, WAITING, Dispatch
from .state import Lease, State
from .tables import Cold

# After its turn has come this often while younger work held one of its claims, they are kept for it.
_PASSES = 3


def review_session(state: State, session: str) -> None:
    """Something in a session has changed: offer its steers, or bring up its next dispatch."""
    inbox = state.live.inboxes.get(session)
    if inbox is None:
        return
    if inbox.running:
        steering.offer(state, inbox)
        return
    served = not inbox.entered or inbox.members[inbox.entered[0]].agent in state.servers
    if first := inbox.first(served):
        heappush(state.candidates, first)


def review_awaited(state: State, id: str) -> None:
    """Brings up a dispatch and all that it waits for, since a hold may now pass to them."""
    live = state.live
    seen, frontier = {id}, [id]
    while frontier:
        d = live.dispatches.get(frontier.pop())
        if d is None:
            continue
        if d.run is None or d.run.end:
            heappush(state.candidates, d.id)
        callees = [c for c in (*live.missing.of(d.id), *live.blocked.of(d.id)) if c not in seen]
        seen.update(callees)
        frontier += callees


def withdraw(state: State, id: str) -> None:
    """Forgets a dispatch that no longer waits to start."""
    if claim := state.queues.leave(id):
        state.freed[claim] = None
    if state.passed or state.set_apart:
        state.passed.pop(id, None)
        state.set_apart.pop(id, None)


def step(state: State) -> bool:
    """Looks at the oldest candidate. False when there is none."""
    if state.reserved:
        _drop_lapsed_reservations(state)
    if state.roomy:
        _readmit_workers(state)
    candidates = state.candidates
    if state.freed:
        for claim in state.freed:
            firsts = state.queues.waiting.get(claim)
            if firsts and claims.has_room(state, claim):
                heappush(candidates, firsts[0])
        state.freed.clear()
    if not candidates:
        return bool(state.roomy)
    id = heappop(candidates)
    while candidates and candidates[0] == id:
        heappop(candidates)
    try:
        _consider(state, id)
    except Cold:
        # Among the candidates again it could lose its turn, and the cache would decide who starts.
        state.chores.append(partial(_consider, state, id))
        raise
    return True


def _readmit_workers(state: State) -> None:
    """Each worker with room is offered to one agent that has work waiting, so that agents take turns."""
    for lease in list(state.roomy.values()):
        while agent := workers.readmit(state, lease):
            if (claims.AGENT, agent) in state.queues.waiting:
                state.freed[claims.AGENT, agent] = None
                break
        else:
            del state.roomy[lease.id]
            if state.set_apart and workers.has_room(state, lease):
                for id in state.set_apart:
                    heappush(state.candidates, id)
                state.set_apart.clear()


def _consider(state: State, id: str) -> None:
    queued_for = state.queues.leave(id)
    if queued_for:
        state.freed[queued_for] = None
    d = state.live.dispatches.get(id)
    if d is None or not (d.state == PENDING or (d.state == WAITING and not d.lease)):
        return
    block = next(claims.blockers(state, d), None)
    if block is None:
        _start(state, d)
    elif block.kind == pb.BLOCKER_KIND_WORKERS_BUSY and workers.with_room(state, d.agent):
        state.set_apart[id] = None
    elif block.claim:
        if queued_for and queued_for != block.claim:
            _count_pass(state, d, block)
        # The group may have been next for the claim that it leaves, so the turn there moves on.
        if left := state.queues.join(id, _needs(state, d), block.claim):
            state.freed[left] = None


def _needs(state: State, d: Dispatch) -> Hashable:
    """Dispatches for which this is equal are blocked and freed together."""
    needed = targets.needed(state, d)
    return d.id if needed and d.subscribers else (d.agent, needed, bool(d.lease))


def _count_pass(state: State, d: Dispatch, block: Block) -> None:
    if block.kind in (pb.BLOCKER_KIND_SLOT, pb.BLOCKER_KIND_TARGET) and max(block.others) > d.id:
        state.passed[d.id] = passes = state.passed.get(d.id, 0) + 1
        if passes >= _PASSES:
            for claim in claims.reservable(state, d):
                state.reserved[claim] = min(d.id, state.reserved.get(claim, d.id))


def _drop_lapsed_reservations(state: State) -> None:
    for claim, id in list(state.reserved.items()):
        d = state.live.dispatches.get(id)
        if d is None or d.state not in (PENDING, WAITING) or not _will_start(state, d):
            del state.reserved[claim]
            state.freed[claims.RESERVED + claim[0], claim[1]] = None


def _will_start(state: State, d: Dispatch) -> bool:
    """Only work that waits for nothing but unblocked runs keeps claims idle.

    So a reservation is never in a cycle.
    """
    passing = (pb.BLOCKER_KIND_SLOT, pb.BLOCKER_KIND_TARGET, pb.BLOCKER_KIND_RESERVED)
    return all(
        block.kind in passing and not any(map(state.live.is_blocked, block.others))
        for block in claims.blockers(state, d)
        if claims.is_lasting(state, d, block)
    )


def _start(state: State, d: Dispatch) -> None:
    policy = state.policies[d.agent]
    if d.state == WAITING and d.hops >= policy.max_hops and not steering.has_word_from_person(state, d):
        state.emit(ev.Parked(dispatch=d.id))
        return
    if needed := targets.needed(state, d):
        if refusal := targets.forbidden(state, d.agent, needed):
            outcomes.finish(state, d, FAILED, refusal.proto.message)
            return
        state.targets.require_warm(needed)

    lease = state.leases[d.lease] if d.lease else workers.choose(state, d)
    assert lease
    run = ids.run_id(d.id, state.next_serial())
    started = ev.RunStarted(
        dispatch=d.id, run=run, lease=lease.id, lease_seconds=lease.term, worker=lease.worker
    )
    started.attempts = 1 if d.lease else workers.attempts(state, lease, d.agent)
    if policy.run_timeout_seconds:
        started.timeout_seconds = policy.run_timeout_seconds
    if traces.is_old(state, d):
        started.trace_id = traces.new_id(state)
    if d.run:
        started.outcomes = tuple(outcomes.ready(state, d))
    state.emit(started)
    withdraw(state, d.id)
    for name in needed:
        targets.take(state, d, run, name)
    for callee in started.outcomes:
        steering.consume_reports(state, d, callee)
    if not d.lease:
        _hand_to(state, lease, d.agent, run)


def _hand_to(state: State, lease: Lease, agent: str, run: str) -> None:
    lease.grants[run] = True
    state.with_mail[lease.id] = lease
    state.ready[agent].move_to_end(lease.id)
