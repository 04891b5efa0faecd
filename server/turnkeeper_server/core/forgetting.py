"""Forgetting at once the rows that nobody is likely to read again.

Their memory is then used again while it is still in the processor's cache, which saves a tenth of a turn.
All other closed rows stay until the writer empties its cache.
"""

from .ids import SEPARATOR
from .rows import Dispatch
from .state import Spent, State


def handed_over(state: State, d: Dispatch) -> None:
    """A caller outside any run has been given this outcome."""
    if not (d.subscribers or d.is_open()):
        state.spent.dispatches.append(d.id)


def forget(state: State) -> None:
    """At the end of a batch, when the one before is stored. What that one found spent can go now."""
    spent, state.spent_before, state.spent = state.spent_before, state.spent, Spent([], [])
    for request in spent.requests:
        state.requests.forget(request)
    for id in spent.dispatches:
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
