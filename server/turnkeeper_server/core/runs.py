"""How runs end, and what a live run reports."""

from collections.abc import Iterable

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import credentials, effects, ids, limits, lookup, outcomes, replies, steering, subscriptions
from .policy import LONGEST_BACKOFF_SECONDS
from .refusals import Refusal, listed, quoted
from .rows import COMPLETED, FAILED, PENDING, STALLED, WAITING, Dispatch, Run
from .state import State, Ticket

_PROGRESS_CHARACTERS = 1_000
_HANDLER_FAILED = "Its run reported an error."


def complete(state: State, ticket: Ticket, request: api.CompleteRequest) -> api.CompleteResponse:
    id = credentials.named_run(state, token := request.token)
    state.tokens.forget(token)
    body = limits.body("body", request.body)
    d, reports = credentials.holder(state, id), request.effects[:]
    if d is None:
        # A late report may free a target. Were a row cold after that, the cache would order the events.
        owners = map(ids.dispatch_of, (id, *(report.effect for report in reports)))
        state.dispatches.require_warm(filter(ids.is_dispatch, owners))
    for report in reports:
        effects.report(state, id, report)
    if request.dispatch and request.dispatch != ids.dispatch_of(id):
        return _complete_guest(state, request, body)
    if d is None:
        return _complete_late(state, id, request, body)
    run = d.run
    assert run
    if request.acknowledged:
        _acknowledge(state, d, run, request.acknowledged)

    failed = request.failed
    if failed and request.retry and d.spent + 1 < run.attempts:
        _end(state, d, run, pb.RUN_END_FAILED, _another_attempt(state, d), body)
    elif failed:
        _end(state, d, run, pb.RUN_END_FAILED)
        outcomes.finish(state, d, FAILED, _HANDLER_FAILED, body)
    else:
        for callee in run.outcomes:
            subscriptions.read(state, d, callee)
        if d.id in state.live.unread:
            waiting = ev.RunEnded(next=WAITING, wake_on_first=request.wake_on_first)
            _end(state, d, run, pb.RUN_END_RETURNED, waiting, body)
        else:
            ending, reason = _verdict(state, d)
            _end(state, d, run, pb.RUN_END_RETURNED)
            outcomes.finish(state, d, ending, reason, body)
    response = api.CompleteResponse()
    response.state = d.state
    return response


def _verdict(state: State, d: Dispatch) -> tuple[int, str]:
    if d.expect and (unmet := effects.unmet(state, d)):
        return (
            STALLED,
            f"It was expected to have an effect on {listed(map(quoted, unmet))}, and none succeeded.",
        )
    return COMPLETED, ""


def _another_attempt(state: State, d: Dispatch) -> ev.RunEnded:
    backoff = state.policies[d.agent].backoff_seconds * 2 ** min(d.spent, 30)
    return ev.RunEnded(next=PENDING, charged=True, backoff_seconds=min(backoff, LONGEST_BACKOFF_SECONDS))


def _end(
    state: State,
    d: Dispatch,
    run: Run,
    end: int,
    going_on: ev.RunEnded | None = None,
    body: limits.Body | None = None,
) -> None:
    """Without `going_on`, the dispatch has finished or is finished next."""
    ended = going_on or ev.RunEnded()
    ended.dispatch, ended.run, ended.end = d.id, run.id, end
    if activity := state.activity.pop(run.id, None):
        ended.progress_count = activity.progress_count
        state.timers.cancel(activity.timeout)
    state.emit(ended, body)


def _complete_guest(
    state: State, request: api.CompleteRequest, body: limits.Body | None
) -> api.CompleteResponse:
    host, run = credentials.live_run(state, request.token)
    guest = lookup.dispatch(state, request.dispatch)
    if guest.host != host.id and guest.offered_to != run.id:
        raise Refusal(
            pb.REASON_WRONG_STATE,
            f"{guest.id} was not steered into this run. Leave `dispatch` empty to complete the run's own.",
            dispatch=guest.id,
        )
    if not guest.finished:
        _acknowledge(state, host, run, [guest.id])
        outcomes.finish(
            state, guest, *((FAILED, _HANDLER_FAILED) if request.failed else (COMPLETED, "")), body
        )
    return api.CompleteResponse(state=guest.state)


def _has_completed(d: Dispatch, run: str) -> bool:
    """Whether this run ended by its own Complete."""
    if d.run and d.run.id == run:
        return d.run.end in (pb.RUN_END_RETURNED, pb.RUN_END_FAILED)
    return run == d.returned_run


def _complete_late(
    state: State, id: str, request: api.CompleteRequest, body: limits.Body | None
) -> api.CompleteResponse:
    d = state.dispatches[ids.dispatch_of(id)]
    if d is None:
        return api.CompleteResponse(late=True)
    run = d.run if d.run and d.run.id == id else None
    if _has_completed(d, id):
        return api.CompleteResponse(state=d.state)
    if (body or not request.failed) and state.repeats.count(id, "late") == 1:
        state.emit(ev.LateResult(dispatch=d.id, run=id, failed=request.failed), body)
    if run and not run.end:
        _end(state, d, run, pb.RUN_END_CONFIRMED)
    return api.CompleteResponse(state=d.state, late=True)


def lose(state: State, d: Dispatch, *, outage: bool, released: bool, received: bool) -> None:
    """The lease under a run has ended. If the worker `released` it, nothing is executing any more."""
    run = d.run
    assert run
    end = pb.RUN_END_OUTAGE if outage else pb.RUN_END_LOST
    if run.stop_reason:
        _end(state, d, run, pb.RUN_END_CONFIRMED if released else pb.RUN_END_FENCED)
    elif not d.lease and (not received or (outage and run.attempts > 1)):
        _end(state, d, run, end, ev.RunEnded(next=PENDING))
    elif d.spent + 1 < run.attempts:
        _end(state, d, run, end, _another_attempt(state, d))
    else:
        _end(state, d, run, end)
        cause = "while the server was away" if outage else "when its worker went"
        attempts = "its only attempt" if run.attempts == 1 else f"the last of {run.attempts} attempts"
        outcomes.finish(state, d, FAILED, f"Its run was lost {cause}, and that was {attempts}.")


def end_stopped(state: State, run: str, end: int) -> None:
    if (d := state.live.runs.get(run)) and d.run:
        _end(state, d, d.run, end)


def time_out(state: State, run: str) -> None:
    if (d := credentials.holder(state, run)) and d.run:
        outcomes.finish(state, d, FAILED, f"Its run passed `run_timeout_seconds`, {d.run.timeout_seconds:g}.")


def conclude_entered(state: State, d: Dispatch) -> None:
    """Nobody could run an entered dispatch again, so it completes with its joined work."""
    if not d.lease or d.state != WAITING or d.id in state.live.missing:
        return
    ending, reason = _verdict(state, d)
    calls = sorted(state.live.unread.of(d.id).values(), key=lambda call: call.position)
    for call, callee in zip(calls, state.dispatches.rows(call.callee for call in calls), strict=True):
        if callee.finished:
            replies.to_inbox(state, d, call, callee)
        else:
            subscriptions.route(state, d, callee.id, ev.ROUTE_DROPPED)
    state.emit(ev.Finished(dispatch=d.id, state=ending, reason=reason, keeps_result=True))


def acknowledge(state: State, ticket: Ticket, request: api.AcknowledgeRequest) -> api.AcknowledgeResponse:
    id = credentials.named_run(state, request.token)
    if (d := state.dispatches[ids.dispatch_of(id)]) and _has_completed(d, id):
        # It crossed its own run's Complete. Logged, that would look like a stale run at work.
        raise credentials.stale(state, id)
    _acknowledge(state, *credentials.live_run(state, request.token), request.dispatches)
    return api.AcknowledgeResponse()


def _acknowledge(state: State, d: Dispatch, run: Run, acknowledged: Iterable[str]) -> None:
    for id in acknowledged:
        message = state.live.dispatches.get(id)
        if message is d and not d.consumed_at:
            steering.consume(state, d, run.id)
        elif message and message.state == PENDING and message.offered_to == run.id:
            steering.consume(state, message, run.id)
        elif id not in run.outcomes:
            subscriptions.read(state, d, id)


def progress(state: State, ticket: Ticket, request: api.ProgressRequest) -> api.ProgressResponse:
    activity = state.activity_of(credentials.live_run(state, request.token)[1].id)
    activity.progress = request.text[:_PROGRESS_CHARACTERS]
    activity.progress_at = activity.active_at = state.now
    activity.progress_count += 1
    return api.ProgressResponse()
