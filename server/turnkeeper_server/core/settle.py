"""Drawing the consequences of events, visiting only what they changed.

Outcomes and releases come first, then grants, then answers. So nothing starts that is about to be
cancelled, and an answer shows the state that its transaction leaves behind.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import (
    cancels,
    claims,
    deadlocks,
    effects,
    grants,
    ids,
    leases,
    orders,
    outcomes,
    replies,
    runs,
    steering,
    subscriptions,
    targets,
)
from .outcomes import STATE_NAMES
from .rows import CANCELLED, COMPLETED, FAILED, PENDING, Dispatch, Run
from .state import State


def react(state: State) -> None:
    """Outcomes and releases. Each step stays on its list until it is done, so after `Cold` this goes on
    where it was.
    """
    unsettled, chores = state.unsettled, state.chores
    while True:
        while unsettled:
            event = unsettled[0]
            if reaction := _REACTIONS.get(type(event)):
                reaction(state, event)
            unsettled.popleft()
        if not chores:
            return
        chores[0]()
        chores.popleft()


def settle(state: State) -> None:
    """All of it: `react`, then grants, then answers."""
    unsettled, stirred = state.unsettled, state.stirred
    while True:
        if unsettled or state.chores:
            react(state)
        if (state.candidates or state.freed or state.roomy or state.reserved) and grants.step(state):
            continue
        if not stirred:
            return
        for watcher in list(stirred):
            if watcher in stirred and not unsettled:
                watcher.look()
                stirred.pop(watcher, None)


def recover(state: State) -> None:
    """Sets up again, from the open rows, all that is volatile."""
    state.index()
    state.loaded_at = state.now
    leases.restore(state)
    for d in state.live.dispatches.values():
        if run := d.live_run:
            _arm_run(state, d, run)
        elif d.state == PENDING:
            _back_off(state, d)
    state.chores.extend(partial(targets.review, state, name) for name in state.live.held)
    state.chores.extend(partial(grants.review_session, state, session) for session in state.live.inboxes)
    deadlocks.watch(state)


def _arm_run(state: State, d: Dispatch, run: Run) -> None:
    if run.stop_reason:
        term = max(run.lease_seconds, state.leases[run.lease].term)
        state.after(term, partial(runs.end_stopped, state, run.id, pb.RUN_END_FENCED))
    elif run.timeout_seconds:
        remaining = state.remaining(run.started_at, run.timeout_seconds)
        state.activity_of(run.id).timeout = state.after(remaining, partial(runs.time_out, state, run.id))


def _back_off(state: State, d: Dispatch) -> None:
    def resume() -> None:
        state.backing_off.discard(d.id)
        grants.review_session(state, d.session)

    if d.run and d.id not in state.backing_off:
        remaining = state.remaining(d.run.ended_at, d.backoff_seconds)
        if remaining > 0:
            state.backing_off.add(d.id)
            state.after(remaining, resume)


def _admitted(state: State, event: ev.Admitted) -> None:
    d = state.dispatches.row(event.dispatch)
    if d.after and not d.finished:
        _follow(state, d, state.dispatches.row(d.after))
    if d.steer and d.origin == pb.ORIGIN_USER:
        steering.unpark_for(state, d)
    grants.review_session(state, d.session)


def _follow(state: State, d: Dispatch, earlier: Dispatch) -> None:
    if earlier.state == COMPLETED:
        state.emit(ev.Unheld(dispatch=d.id, what=pb.BLOCKER_KIND_AFTER))
    elif earlier.finished:
        outcomes.finish(
            state,
            d,
            CANCELLED,
            f"It was to come after {earlier.id}, which ended {STATE_NAMES[earlier.state]}.",
        )


def _moved(state: State, event: ev.Event) -> None:
    """A dispatch has changed its place in its session."""
    d = state.dispatches.row(event.dispatch)
    grants.review_session(state, d.session)
    state.stir(d.id)


def _run_started(state: State, event: ev.RunStarted) -> None:
    d = state.dispatches.row(event.dispatch)
    if d.run and d.run.timeout_seconds and not d.run.end:
        _arm_run(state, d, d.run)
    grants.review_session(state, d.session)
    state.stir(d.id)


def _run_stopped(state: State, event: ev.RunStopped) -> None:
    d = state.dispatches.row(event.dispatch)
    state.stir(event.run)
    if (run := d.live_run) is None:
        return
    if state.leases[run.lease].grants.pop(run.id, False):
        # Its grant never left this server.
        runs.end_stopped(state, run.id, pb.RUN_END_CONFIRMED)
    else:
        orders.post(state, d, orders.STOP)
        _arm_run(state, d, run)


def _run_ended(state: State, event: ev.RunEnded) -> None:
    d, live = state.dispatches.row(event.dispatch), state.live
    run = d.run
    assert run
    if d.id in state.effects or d.adopted:
        effects.abandon(state, d, run.id)
    if d.id in live.unread or d.id in live.blocked:
        subscriptions.detach_all(state, d)
    if not d.finished:
        runs.conclude_entered(state, d)
    if live.held:
        for name in sorted((*live.holds.of(run.id), *live.lent.of(run.id))):
            targets.review(state, name)
    if d.state == PENDING:
        _back_off(state, d)
    if d.session in live.inboxes:
        steering.requeue(state, d.session)
        grants.review_session(state, d.session)
    if run.stop_reason:
        for successor in live.replacing.values():
            grants.review_session(state, successor.session)
    _free_slot(state, d.agent)
    _free_capacity(state, run)
    state.stir(run.id)
    state.stir(d.id)


def _free_slot(state: State, agent: str) -> None:
    if state.queues.waiting:
        state.freed[claims.AGENT, agent] = state.freed[claims.SLOT, agent] = None
        if state.reserved:
            state.freed[claims.RESERVED + claims.SLOT, agent] = None


def _free_capacity(state: State, run: Run) -> None:
    lease = state.leases.get(run.lease)
    if lease and (lease.missed or state.set_apart):
        state.roomy[lease.id] = lease


def _finished(state: State, event: ev.Finished) -> None:
    d, live = state.dispatches.row(event.dispatch), state.live
    if d.subscribers:
        replies.deliver(state, d)
    if d.announce_to:
        replies.announce(state, d)
    if d.id in live.guests or d.id in live.reports:
        steering.part_with_guests(state, d)
    if d.state == FAILED or d.state == CANCELLED:
        reason = f"{d.id}, which waited for it, ended {STATE_NAMES[d.state]}."
        cancels.cancel_all(state, cancels.joined_children(state, d), reason, d.ended_by or d.id)
    if d.id in live.followers:
        for follower in steering.in_order(live.followers[d.id].values()):
            _follow(state, follower, d)
    if d.state != COMPLETED or d.host:
        grants.withdraw(state, d.id)
        if d.run:
            _free_capacity(state, d.run)
    if d.session in live.inboxes:
        grants.review_session(state, d.session)
    state.stir(d.id)


def _subscribed(state: State, event: ev.Subscribed) -> None:
    caller = state.dispatches.row(event.dispatch)
    if caller.run and event.blocking:
        _free_capacity(state, caller.run)
    if state.live.held:
        grants.review_awaited(state, event.callee)
    deadlocks.watch(state)


def _outcome_routed(state: State, event: ev.OutcomeRouted) -> None:
    caller = state.dispatches.row(event.dispatch)
    runs.conclude_entered(state, caller)
    grants.review_session(state, caller.session)
    state.stir(event.callee)


def _offered(state: State, event: ev.Offered) -> None:
    orders.post(state, state.dispatches.row(ids.dispatch_of(event.run)), orders.STEER, event.dispatch)
    state.stir(event.dispatch)


def _noticed(state: State, event: ev.Noticed) -> None:
    orders.post(state, state.dispatches.row(event.dispatch), orders.NOTICE, str(event.notice.id))


def _effect_ended(state: State, event: ev.EffectEnded) -> None:
    if state.live.held:
        effect = state.effect(event.effect)
        assert effect
        if (hold := state.live.held.get(effect.target)) and hold.closed_at:
            targets.review(state, effect.target)
        _pass_on(state, effect.target)


def _target_taken(state: State, event: ev.TargetTaken) -> None:
    state.stir(event.run)
    _pass_on(state, event.target)


def _pass_on(state: State, name: str) -> None:
    hold = state.live.held.get(name)
    if hold and (holder := ids.dispatch_of(hold.run)) in state.live.blocked:
        grants.review_awaited(state, holder)


def _target_released(state: State, event: ev.TargetReleased) -> None:
    state.freed[claims.TARGET, event.target] = None


def _policy_set(state: State, event: ev.PolicySet) -> None:
    for session in {d.session: None for d in state.live.by_agent.of(event.agent).values()}:
        grants.review_session(state, session)


_REACTIONS: dict[type[ev.Event], Callable[[State, Any], None]] = {
    ev.Admitted: _admitted,
    ev.RunStarted: _run_started,
    ev.RunStopped: _run_stopped,
    ev.RunEnded: _run_ended,
    ev.Finished: _finished,
    ev.Subscribed: _subscribed,
    ev.OutcomeRouted: _outcome_routed,
    ev.Offered: _offered,
    ev.Consumed: _moved,
    ev.Requeued: _moved,
    ev.Parked: _moved,
    ev.Unheld: _moved,
    ev.Noticed: _noticed,
    ev.EffectEnded: _effect_ended,
    ev.TargetTaken: _target_taken,
    ev.TargetReleased: _target_released,
    ev.PolicySet: _policy_set,
}
