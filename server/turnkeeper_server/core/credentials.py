"""Turning a token into the run that it names, and refusing it once that run is stopped or over."""

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import ids
from .refusals import Refusal, invalid
from .rows import Dispatch, Run
from .state import State

_ENDS = {
    pb.RUN_END_RETURNED: "has completed",
    pb.RUN_END_FAILED: "has failed",
    pb.RUN_END_LOST: "lost its lease",
    pb.RUN_END_OUTAGE: "lost its lease",
}


def named_run(state: State, token: str) -> str:
    if not token:
        raise invalid("token", "is empty. Make this call inside a run, with that run's token.")
    return state.tokens.run_of(token)


def holder(state: State, run: str) -> Dispatch | None:
    """The dispatch of a run, while the run's token is good."""
    d = state.live.runs.get(run)
    return d if d and d.run and not d.run.stop_reason else None


def live_run(state: State, token: str, target: str = "") -> tuple[Dispatch, Run]:
    run = named_run(state, token)
    if (d := holder(state, run)) and d.run:
        return d, d.run
    d = state.dispatches[ids.dispatch_of(run)]
    hold = state.live.held.get(target)
    successors = (hold.run if hold else run, d.run.id if d and d.run else run)
    other = next((id for id in successors if id != run), "")
    raise logged(state, stale(state, run, target), d, run=run, target=target, other=other)


def stale(state: State, run: str, target: str = "") -> Refusal:
    d = state.dispatches[ids.dispatch_of(run)]
    fate = "is over"
    if d and d.run and d.run.id == run:
        fate = f"was stopped ({d.run.stop_reason.rstrip('.')})" if d.run.stop_reason else _ENDS[d.run.end]
    elif d and d.run:
        fate = f"was followed by {d.run.id}"
    return Refusal(
        pb.REASON_STALE_TOKEN,
        f"Run {run} {fate}, so its token is no longer good. Stop, and change nothing more.",
        run=run,
        target=target,
    )


def logged(state: State, refusal: Refusal, d: Dispatch | None, **parties: str) -> Refusal:
    log(state, refusal, d, **parties)
    return refusal


def log(state: State, refusal: Refusal, d: Dispatch | None, **parties: str) -> int:
    """Makes a refusal an event, unless it is a repeat. Returns the logged count, or 0."""
    refused = ev.Refused(
        reason=refusal.proto.reason, message=refusal.proto.message, agent=d.agent if d else ""
    )
    for field, value in parties.items():
        setattr(refused, field, value)
    subject = refused.run or refused.caller
    refused.count = count = state.repeats.count(subject, refused.reason, refused.target, refused.other)
    if count:
        refused.dispatch = d.id if d else ""
        state.emit(refused)
    return count
