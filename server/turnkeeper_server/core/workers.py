"""Which worker has room for a run."""

from collections import OrderedDict

from .rows import Dispatch
from .state import Lease, State


def has_room(state: State, lease: Lease) -> bool:
    """A worker with no open Poll may be dead, so it is granted nothing."""
    if not lease.polls:
        return False
    return not lease.capacity or state.live.load_of(lease.id) < lease.capacity


def with_room(state: State, agent: str) -> Lease | None:
    """The next worker in turn. Those without room are set aside until `readmit` brings them back."""
    ready = state.ready.get(agent)
    while ready:
        for lease in ready.values():
            if has_room(state, lease):
                return lease
            break
        del ready[lease.id]
        lease.missed[agent] = None
    return None


def readmit(state: State, lease: Lease) -> str | None:
    """Offers a worker that has room again to the agent that has missed it longest."""
    if not (lease.missed and has_room(state, lease)):
        return None
    agent = lease.missed.popitem(last=False)[0]
    state.ready.setdefault(agent, OrderedDict())[lease.id] = lease
    return agent


def attempts(state: State, lease: Lease, agent: str) -> int:
    """A worker that cannot repeat its work says so, and no other worker's declaration overrides that."""
    declared = lease.agents.get(agent)
    if declared and "attempts" not in state.agents.row(agent).operator:
        return declared
    return state.policies[agent].attempts


def choose(state: State, d: Dispatch) -> Lease | None:
    lease = with_room(state, d.agent)
    if lease is None or not d.was_lost:
        return lease
    suitable = (lease for lease in state.ready[d.agent].values() if _suits_retry(state, lease, d))
    return next(suitable, None)


def _suits_retry(state: State, lease: Lease, d: Dispatch) -> bool:
    """Any lost run may be the one that killed its worker, so a last attempt shares a worker with no other."""
    others = state.live.retried.of(lease.id).values()
    return has_room(state, lease) and not (others and (_is_last(d) or any(map(_is_last, others))))


def _is_last(d: Dispatch) -> bool:
    return d.run is not None and d.spent + 1 >= d.run.attempts
