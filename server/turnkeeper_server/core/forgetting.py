"""Forgetting at once the rows that nobody is likely to read again.

Their memory is then used again while it is still in the processor's cache, which makes the core up to a
tenth faster. All other closed rows stay until the writer empties its cache.
"""

from .ids import SEPARATOR
from .rows import Dispatch
from .state import DoneWith, State


def handed_over(state: State, d: Dispatch) -> None:
    """A caller outside any run has been given this outcome."""
    if not (d.subscribers or d.is_open()):
        state.done_with.dispatches.append(d.id)


def forget(state: State) -> None:
    """At the end of a batch, when the one before is stored. What that one was done with can go now."""
    done_with = state.done_with_before
    state.done_with_before, state.done_with = state.done_with, DoneWith([], [])
    for request in done_with.requests:
        state.requests.forget(request)
    for id in done_with.dispatches:
        # One that made calls is still read as the cause of those.
        if (d := state.dispatches.get(id)) and id not in state.subscriptions:
            _forget(state, d)


def _forget(state: State, d: Dispatch) -> None:
    effects, bodies = state.effects.of(d), state.bodies
    for id, effect in effects.items():
        if state.effects.is_unsaved(id):
            return
        if effect.output:
            bodies.pop(effect.output[0], None)
    if not state.dispatches.forget(d.id):
        return
    if effects:
        del state.effects[d.id]
    if d.key:
        state.work_keys.forget(d.agent + SEPARATOR + d.key)
    if d.body:
        bodies.pop(d.body[0], None)
    if d.result:
        bodies.pop(d.result[0], None)
