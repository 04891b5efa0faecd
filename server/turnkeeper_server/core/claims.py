"""Why a dispatch cannot start now. Granting, `refuse`, deadlocks and every explanation ask here.

A run starts with all that it needs or nothing: its session, a slot of its agent, its targets and a worker.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from turnkeeper.v1 import types_pb2 as pb

from . import ids, targets, workers
from .queues import Claim
from .rows import WAITING, Dispatch
from .state import State

# The kinds of claim. AGENT is a slot together with a worker; an Enter needs only the SLOT.
AGENT, SLOT, TARGET, RESERVED = "agent", "slot", "target", "reserved "


class Block(NamedTuple):
    kind: int
    # The dispatches in the way.
    others: Collection[str] = ()
    target: str = ""
    # What to queue for. Without one, the session's next event brings the dispatch up again.
    claim: Claim | None = None


def blockers(state: State, d: Dispatch) -> Iterator[Block]:
    """Every reason why a pending or waiting dispatch, or one not yet admitted, cannot start."""
    live = state.live
    if d.parked:
        yield Block(pb.BLOCKER_KIND_PARKED, (d.id,))
    if d.after:
        yield Block(pb.BLOCKER_KIND_AFTER, (d.after,))
    if d.report_to:
        yield Block(pb.BLOCKER_KIND_REPORT, (d.report_to,))
    if d.replaces and (stopping := [id for id in d.replaces if id in live.dispatches]):
        yield Block(pb.BLOCKER_KIND_STOPPING, stopping)
    if d.tries and d.id in state.backing_off:
        yield Block(pb.BLOCKER_KIND_BACKOFF)

    served = d.agent in state.servers
    if inbox := live.inboxes.get(d.session):
        first = inbox.first(served)
        if d.state == WAITING and first != d.id and (d.lease or not live.is_due(d)):
            yield Block(pb.BLOCKER_KIND_JOIN, live.missing.of(d.id))
            return
        if inbox.running:
            yield Block(pb.BLOCKER_KIND_SESSION, (inbox.running.id,))
        if first != d.id and not (d.parked or d.after or d.report_to):
            lane = None if d.lease or d.state == WAITING else inbox.lanes.get(d.lane)
            earlier = {lane[0]} if lane and lane[0] < d.id else set()
            # A message that no worker serves is never ahead of an Enter.
            if first and first < d.id and (served or not d.lease or inbox.members[first].lease):
                earlier.add(first)
            if earlier:
                yield Block(pb.BLOCKER_KIND_EARLIER, sorted(earlier))

    own_claim = (SLOT if d.lease else AGENT, d.agent)
    free_slots = state.policies[d.agent].max_live - len(live.slots.get(d.agent, ()))
    if free_slots <= 0:
        yield Block(pb.BLOCKER_KIND_SLOT, live.slots.of(d.agent), claim=own_claim)
    needed = targets.needed(state, d)
    for name in needed:
        hold = live.held.get(name)
        if hold and not targets.passes_to(state, hold, d):
            yield Block(pb.BLOCKER_KIND_TARGET, (ids.dispatch_of(hold.run),), name, (TARGET, name))
    if not d.lease and workers.choose(state, d) is None:
        yield Block(pb.BLOCKER_KIND_WORKERS_BUSY if served else pb.BLOCKER_KIND_NO_WORKER, claim=own_claim)
    if state.reserved:
        for kind, name in reservable(state, d):
            older = state.reserved.get((kind, name), d.id)
            if older < d.id and (kind == TARGET or free_slots == 1):
                target = name if kind == TARGET else ""
                yield Block(pb.BLOCKER_KIND_RESERVED, (older,), target, (RESERVED + kind, name))


def reservable(state: State, d: Dispatch) -> list[Claim]:
    return [(SLOT, d.agent), *((TARGET, name) for name in targets.needed(state, d))]


def has_room(state: State, claim: Claim) -> bool:
    kind, name = claim
    if kind == TARGET:
        return name not in state.live.held
    if kind == RESERVED + TARGET:
        return (TARGET, name) not in state.reserved
    free_slots = state.policies[name].max_live - len(state.live.slots.get(name, ()))
    if kind == RESERVED + SLOT:
        return free_slots > 1 or (SLOT, name) not in state.reserved
    if free_slots <= 0:
        return False
    return kind == SLOT or workers.with_room(state, name) is not None


def is_lasting(state: State, d: Dispatch, block: Block) -> bool:
    """A worker that has capacity but is between two Polls is not busy."""
    if block.kind != pb.BLOCKER_KIND_WORKERS_BUSY:
        return True
    leases = state.servers.of(d.agent).values()
    return all(0 < lease.capacity <= state.live.load_of(lease.id) for lease in leases)
