"""Giving a dispatch its one outcome."""

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import limits
from .rows import Dispatch
from .state import State

STATE_NAMES = {
    number: name.removeprefix("DISPATCH_STATE_").lower() for name, number in pb.DispatchState.items()
}


def finish(
    state: State,
    d: Dispatch,
    ending: int,
    reason: str = "",
    body: limits.Body | None = None,
    by: str = "",
    quiet: bool = False,
) -> None:
    """A run that is still live is told to stop, and keeps its claims until it has."""
    if run := d.live_run:
        state.emit(ev.RunStopped(dispatch=d.id, run=run.id, reason=reason))
    finished = ev.Finished(dispatch=d.id, state=ending)
    if reason:
        finished.reason, finished.by, finished.quiet = reason, by, quiet
    state.emit(finished, body)


def ready(state: State, d: Dispatch) -> list[str]:
    """The joined work whose outcomes are there to be read, in the order of the calls."""
    there = [call for call in state.live.unread.of(d.id).values() if call.route]
    return [call.callee for call in sorted(there, key=lambda call: call.position)[: limits.LIST_ITEMS]]
