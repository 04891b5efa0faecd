"""Which bodies may be erased: those of work that has ended, once no unfinished work can still read them."""

from turnkeeper.v1 import events_pb2 as ev

from .rows import Dispatch
from .state import State


def reader_of(state: State, d: Dispatch) -> str:
    """An open dispatch that needs this one's bodies, or "". The row may be older than the state."""
    live = state.live
    if d.id in live.dispatches or not d.finished:
        return d.id
    for caller in d.subscribers:
        if caller in live.dispatches:
            return caller
    # An outcome that was passed on as a message is not copied.
    for message in live.by_root.of(d.root or d.id).values():
        if message.outcome_state and message.cause == d.id:
            return message.id
    return ""


def erase(state: State, positions: list[int], by: str) -> None:
    """The store removes them once this is committed, so that no body is ever gone without a record."""
    state.emit(ev.Event(erased=ev.Erased(bodies=positions, by=by)))
    for position in positions:
        state.bodies.pop(position, None)
