"""Leases: volatile claims to be alive, on the monotonic clock. Only their consequences are logged."""

from dataclasses import dataclass
from functools import partial

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from . import agents, grants, limits, orders, outcomes, policy, runs, steering
from .refusals import Refusal, invalid
from .rows import CANCELLED
from .state import Lease, State, Ticket


def id_of(state: State, given: api.Lease) -> str:
    return state.tokens.lease_id(limits.required("lease.id", given.id))


def _checked_term(given: api.Lease) -> float:
    if term := given.term_seconds:
        limits.within("lease.term_seconds", term, limits.SHORTEST_LEASE_SECONDS, limits.LONGEST_LEASE_SECONDS)
    return term


def terms_of_entry(state: State, given: api.Lease, agent: str) -> tuple[str, float]:
    id = id_of(state, given)
    limits.name("lease.worker", given.worker)
    # A Renew may have come first, and its caller trusts the term that it was told.
    known = state.leases.get(id)
    return id, _checked_term(given) or (known.term if known else state.policies[agent].lease_seconds)


def hold_entry(state: State, id: str, term: float, given: api.Lease) -> None:
    lease = _extend(state, id, term)
    lease.worker = limits.name("lease.worker", given.worker)
    lease.description = lease.description or b"entered"


def _extend(state: State, id: str, term: float) -> Lease:
    lease = state.leases.get(id)
    if lease is None:
        lease = state.leases[id] = Lease(id, term, 0)
    lease.deadline, lease.renewed_at, lease.heard = state.clock + term, state.now, True
    if lease.outage is not None and state.clock - lease.outage > term / 2:
        lease.outage = None
    if lease.timer is None or term != lease.term:
        state.timers.cancel(lease.timer)
        lease.term, lease.timer = term, state.timers.at(lease.deadline, partial(_expire, state, lease))
    return lease


def _expire(state: State, lease: Lease) -> None:
    if state.leases.get(lease.id) is not lease:
        return
    if lease.deadline > state.clock:
        state.timers.cancel(lease.timer)
        lease.timer = state.timers.at(lease.deadline, partial(_expire, state, lease))
    else:
        _end(state, lease, None)


def restore(state: State) -> None:
    """A new writer knows leases only from the runs under them, and gives each a full term."""
    for d in state.live.dispatches.values():
        if run := d.live_run:
            _extend(state, run.lease, run.lease_seconds).worker = run.worker
        elif d.lease and d.run is None:
            _extend(state, d.lease, d.lease_seconds)
    forgive(state)


def forgive(state: State) -> None:
    """The server was away, so silence is no worker's fault.

    Each lease gets this once until it is heard again.
    """
    for lease in state.leases.values():
        if lease.heard:
            lease.deadline, lease.heard, lease.outage = state.clock + lease.term, False, state.clock


def _describe(state: State, ticket: Ticket, id: str, given: api.Lease) -> Lease:
    """Opens or extends a lease from its full description."""
    description = given.SerializeToString()
    known = state.leases.get(id)
    if known and known.description == description:
        return _extend(state, id, known.term)
    limits.few("lease.agents", given.agents, limits.AGENTS_PER_LEASE)
    if given.capacity < 0:
        raise invalid("lease.capacity", "is negative. Give 0 for no limit, or the runs to take at once.")
    worker, term = limits.name("lease.worker", given.worker), _checked_term(given)
    offers = {limits.agent_name("agent", offer.agent): policy.checked(offer.policy) for offer in given.agents}
    if offers and ticket.caller.role == "user":
        raise Refusal(pb.REASON_FORBIDDEN, "A person's key cannot serve agents. Use a worker's key.")
    for agent in offers:
        agents.require_allowed(ticket.caller, agent)

    for agent, values in offers.items():
        agents.declare(state, agent, values, ticket.caller.key_name)
    # A lease keeps the term that its runs were logged with: its worker may not hear of a new one.
    terms = [known.term] if known else [state.policies[agent].lease_seconds for agent in offers]
    lease = _extend(state, id, term or min(terms, default=policy.DEFAULT.lease_seconds))
    lease.description, lease.worker, lease.capacity = description, worker, given.capacity
    _serve(state, lease, {agent: values.get("attempts", 0) for agent, values in offers.items()})
    return lease


def _serve(state: State, lease: Lease, served: dict[str, int]) -> None:
    changed = sorted(lease.agents.keys() ^ served.keys())
    lease.agents = served
    for agent in changed:
        had_worker = agent in state.servers
        state.servers.mark(agent, lease.id, lease, agent in served)
        if agent in served:
            lease.missed[agent] = None
        else:
            lease.missed.pop(agent, None)
            if agent in state.ready:
                state.ready[agent].pop(lease.id, None)
        if had_worker != (agent in state.servers):
            # An Enter passes messages only while no worker serves them.
            for d in state.live.by_agent.of(agent).values():
                if d.lease:
                    state.chores.append(partial(grants.review_session, state, d.session))
    state.roomy[lease.id] = lease


def _end(state: State, lease: Lease, received: set[str] | None) -> None:
    """`received` is given when the worker releases the lease: the runs that it had."""
    for d in steering.in_order(state.live.entering.of(lease.id).values()):
        outcomes.finish(state, d, CANCELLED, "Its caller's lease ended before its turn came.")
    for d in steering.in_order(state.live.leased.of(lease.id).values()):
        assert d.run
        had = not lease.grants.get(d.run.id) if received is None else d.run.id in received
        runs.lose(state, d, outage=lease.outage is not None, released=received is not None, received=had)
    for ticket in list(lease.polls):
        orders.close_poll(state, lease, ticket, api.PollResponse(unknown_lease=True))
    _serve(state, lease, {})
    state.timers.cancel(lease.timer)
    del state.leases[lease.id]


@dataclass(slots=True)
class _OpenPoll:
    state: State
    lease: Lease
    ticket: Ticket

    def abandon(self) -> None:
        orders.close_poll(self.state, self.lease, self.ticket, None)

    def expire(self) -> None:
        orders.close_poll(self.state, self.lease, self.ticket, api.PollResponse())


def poll(state: State, ticket: Ticket, request: api.PollRequest) -> api.PollResponse | None:
    given, timeout = request.lease, limits.seconds("timeout_seconds", request.timeout_seconds)
    id = id_of(state, given)
    if given.agents:
        lease = _describe(state, ticket, id, given)
    elif (known := state.leases.get(id)) and known.description:
        lease = _extend(state, id, known.term)
    else:
        return api.PollResponse(unknown_lease=True)
    if len(lease.polls) >= limits.POLLS_PER_LEASE:
        orders.close_poll(state, lease, next(iter(lease.polls)), api.PollResponse())
    ticket.suspended = waiting = _OpenPoll(state, lease, ticket)
    lease.polls[ticket] = state.after(min(timeout or lease.term, lease.term / 3), waiting.expire)
    if lease.missed or state.set_apart:
        state.roomy[id] = lease
    if lease.grants or lease.mail:
        state.with_mail[id] = lease
    return None


def renew(state: State, ticket: Ticket, request: api.RenewRequest) -> api.RenewResponse:
    id, listed = id_of(state, request.lease), set(request.runs)
    if request.release:
        if lease := state.leases.get(id):
            _end(state, lease, listed)
        return api.RenewResponse()
    lease = _describe(state, ticket, id, request.lease)
    steers = set(request.steers)
    for d in state.live.leased.of(id).values():
        assert d.run
        if d.run.id not in listed:
            if not (d.lease or d.run.stop_reason):
                lease.grants.setdefault(d.run.id, False)
            continue
        listed.remove(d.run.id)
        if d.run.stop_reason:
            orders.post(state, d, orders.STOP)
        for guest in state.live.inboxes[d.session].offered:
            if guest not in steers:
                orders.post(state, d, orders.STEER, guest)
        for notice in d.notices:
            orders.post(state, d, orders.NOTICE, str(notice.id))
    response = api.RenewResponse(term_seconds=lease.term)
    orders.take(state, ticket, lease, response.orders)
    for run in sorted(listed):
        response.orders.stops.add(run=run[: limits.NAME_BYTES], reason=orders.NOT_LIVE)
    if lease.grants:
        state.with_mail[id] = lease
    return response
