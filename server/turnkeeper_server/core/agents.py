"""Registering agents and changing their policies."""

from difflib import get_close_matches
from itertools import islice
from typing import Any

from turnkeeper.v1 import admin_pb2
from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import limits, policy, views
from .refusals import Refusal, invalid, listed, quoted
from .state import Caller, State, Ticket

# Comparing names is slow, and a typo must not hold up the writer.
_NAMES_COMPARED = 500


def require(state: State, agent: str) -> None:
    if agent in state.agents:
        return
    alike = (name for name in state.agents if name[0] == agent[0] or name[-1] == agent[-1])
    nearest = get_close_matches(agent[:64], [name[:64] for name in islice(alike, _NAMES_COMPARED)])
    known = f"The agents are {listed(sorted(state.agents))}. " if 0 < len(state.agents) <= 100 else ""
    raise Refusal(
        pb.REASON_UNKNOWN_AGENT,
        f"No agent is named {quoted(agent)}. {f'Did you mean {listed(nearest)}? ' if nearest else known}"
        "Start a worker for it, or set `create_agent` to queue the message until one comes.",
        agent=agent,
        nearest=", ".join(nearest),
    )


def require_allowed(caller: Caller, agent: str) -> None:
    if caller.role in ("run", "reader"):
        raise Refusal(
            pb.REASON_FORBIDDEN, f"Acting as {quoted(agent)} takes a worker's key. Pass one.", agent=agent
        )
    if caller.agents and agent not in caller.agents:
        raise Refusal(
            pb.REASON_FORBIDDEN,
            f"The key {quoted(caller.key_name)} may act only as {listed(sorted(caller.agents))}. "
            f"Ask an operator for a key that covers {quoted(agent)}.",
            agent=agent,
        )


def register(state: State, agent: str, by: str) -> None:
    if agent not in state.agents:
        _set(state, agent, {}, False, by)


def declare(state: State, agent: str, values: dict[str, Any], by: str) -> None:
    """A worker's settings. They lie under an operator's, so they never undo those."""
    row = state.agents.get(agent)
    if row is None or row.declared != values:
        _set(state, agent, values, False, by)


def _set(state: State, agent: str, values: dict[str, Any], operator: bool, by: str) -> None:
    state.emit(ev.PolicySet(agent=agent, policy=ev.Policy(**values), operator=operator, by=by))


def set_policy(
    state: State, ticket: Ticket, request: admin_pb2.SetPolicyRequest
) -> admin_pb2.SetPolicyResponse:
    agent = limits.agent_name("agent", request.agent)
    fields = policy.Policy.__struct_fields__
    for name in request.unset:
        if name not in fields:
            raise invalid("unset", f"names {quoted(name)}. Name one of {', '.join(fields)}.")
    row = state.agents.get(agent)
    kept = {name: value for name, value in (row.operator if row else {}).items() if name not in request.unset}
    values = kept | policy.checked(request.policy)
    if row is None or row.operator != values:
        _set(state, agent, values, True, ticket.caller.key_name)
    response = admin_pb2.SetPolicyResponse()
    views.agent(state, response.agent, agent)
    return response
