"""The effects that work carries over from earlier tries at the same work."""

from collections.abc import Iterable, Sequence

from turnkeeper.v1 import types_pb2 as pb

from . import ids
from .rows import COMPLETED, Dispatch, Effect
from .state import State
from .tables import Tables

UNSETTLED = (pb.EFFECT_STATE_INTENDED, pb.EFFECT_STATE_UNKNOWN)


def family(state: State, d: Dispatch, joined_too: bool = False) -> list[Dispatch]:
    """A dispatch and all that descends from it by its calls."""
    members, seen = [d], {d.id}
    generation = members[:]
    while generation:
        calls = (call for member in generation for call in state.calls(member) if call.owned or joined_too)
        callees = [id for id in dict.fromkeys(call.callee for call in calls) if id not in seen]
        generation = state.dispatches.rows(callees)
        seen.update(callees)
        members += generation
    return members


def estate(state: State, predecessors: Iterable[Dispatch]) -> list[str]:
    """What work inherits from those that it follows: dispatch ids for all of their effects, or effect ids."""
    inherited: dict[str, None] = {}
    for predecessor in predecessors:
        members = family(state, predecessor)
        entries = list(predecessor.inherits)
        if any(member.id in state.effects or member.adopted or not member.finished for member in members):
            entries += [member.id for member in members]
        if predecessor.state == COMPLETED:
            # Work that is done again on purpose repeats its effects, but never a doubtful one.
            entries = [effect.id for effect in effects(state, entries) if effect.state in UNSETTLED]
        inherited.update(dict.fromkeys(entries))
    return list(inherited)


def effects(state: State, entries: Sequence[str]) -> list[Effect]:
    found: list[Effect] = []
    for entry, owner in zip(entries, state.dispatches.rows(map(ids.dispatch_of, entries)), strict=True):
        found += own_effects(state, owner) if entry == owner.id else [state.effects.of(owner)[entry]]
    return list({effect.id: effect for effect in found}.values())


def own_effects(state: Tables, d: Dispatch) -> list[Effect]:
    """Those that it began or was answered with, oldest first."""
    found = list(state.effects.of(d).values())
    if d.adopted:
        found += filter(None, map(state.effect, d.adopted))
    if len(found) > 1:
        found.sort(key=lambda effect: effect.serial)
    return found


def find(state: State, d: Dispatch, key: str, target: str | None, digest: bytes) -> Effect | None:
    """The inherited effect that a call under this key means. A `target` of None matches any.

    Children often use one key for different things. So a dispatch that repeats an earlier one word for
    word has that one's effects, and only a reworded one may be any of them.
    """
    heir: Dispatch | None = d
    while heir:
        if heir.inherits and (effect := _find_in(state, heir, d, key, target, digest)):
            return effect
        heir = state.dispatches.row(heir.heir) if heir.heir else None
    return None


def _find_in(
    state: State, heir: Dispatch, d: Dispatch, key: str, target: str | None, digest: bytes
) -> Effect | None:
    owners = state.dispatches.rows(map(ids.dispatch_of, heir.inherits))
    twins = [owner for owner in owners if _is_twin(owner, d, heir)]
    # Newest first, as a later try may have begun the same key again.
    same_key = [effect for effect in reversed(effects(state, heir.inherits)) if effect.key == key]
    for effect in same_key:
        if any(ids.dispatch_of(effect.id) == twin.id or effect.id in twin.adopted for twin in twins):
            return effect
    for effect in same_key:
        same_place = target is None or effect.target == target
        same_action = same_place and effect.digest == digest and (d is heir or not twins)
        if same_action or (same_place and effect.state in UNSETTLED and (target or not twins or d is heir)):
            return effect
    return None


def _is_twin(owner: Dispatch, d: Dispatch, heir: Dispatch) -> bool:
    if owner.agent != d.agent:
        return False
    if owner.key and d.key:
        return owner.key == d.key
    return owner.session == d.session if d is heir else owner.body_digest == d.body_digest
