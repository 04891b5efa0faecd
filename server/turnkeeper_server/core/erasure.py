"""Which bodies may be erased: those of work that has ended, once no unfinished work can still read them."""

from collections.abc import Iterable

from ..events import kinds as ev
from . import ids, inheritance
from .rows import Dispatch
from .state import State


def readers(state: State, dispatches: Iterable[Dispatch]) -> dict[str, str]:
    """Those whose bodies are still needed, each with an open dispatch that needs them."""
    # An effect's output is a body of the dispatch that began it last.
    heirs = {
        ids.dispatch_of(effect.run): heir.id
        for heir in state.live.dispatches.values()
        if heir.inherits or heir.adopted
        for effect in (*inheritance.effects(state, heir.inherits), *inheritance.own_effects(state, heir))
        if effect.output
    }
    return {d.id: reader for d in dispatches if (reader := _reader_of(state, d) or heirs.get(d.id))}


def _reader_of(state: State, d: Dispatch) -> str:
    """The row may be older than the state."""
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
    state.emit(ev.Erased(bodies=tuple(positions), by=by))
    for position in positions:
        state.bodies.pop(position, None)
