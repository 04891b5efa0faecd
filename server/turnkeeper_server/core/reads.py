"""Gets and lists, as far as the rows answer them. The API finds the ids of what is history."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TypeVar

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from . import agents, inheritance, limits, lookup, views
from .refusals import Refusal, invalid
from .rows import Dispatch
from .state import State, Ticket

T = TypeVar("T")

_USUAL_PAGE = 100


def page_size(asked: int) -> int:
    if asked < 0:
        raise invalid(
            "page_size", f"is negative. Give at most {limits.LIST_ITEMS:,}, or 0 for {_USUAL_PAGE}."
        )
    return min(asked or _USUAL_PAGE, limits.LIST_ITEMS)


def strange_token() -> Refusal:
    return invalid("page_token", "is not one that this call gave. Start again without it.")


def page_position(token: str) -> int:
    """The position in the log that a page token stands for, or 0 without one."""
    if token and not (token.isascii() and token.isdigit() and len(token) < 19):
        raise strange_token()
    return int(token or 0)


def _page(items: Iterable[T], asked: int) -> tuple[list[T], bool]:
    size = page_size(asked)
    found = list(islice(items, size + 1))
    return found[:size], len(found) > size


def get_dispatch(state: State, ticket: Ticket, request: api.GetDispatchRequest) -> api.GetDispatchResponse:
    response = api.GetDispatchResponse()
    views.open_answer(ticket)
    views.dispatch(state, ticket, response.dispatch, lookup.dispatch(state, request.dispatch, request.agent))
    return response


def list_agents(state: State, ticket: Ticket, request: api.ListAgentsRequest) -> api.ListAgentsResponse:
    if request.agent:
        names, more = [limits.agent_name("agent", request.agent)], False
        agents.require(state, names[0])
    else:
        after = request.page_token
        names, more = _page(sorted(name for name in state.agents if name > after), request.page_size)
    response = api.ListAgentsResponse(next_page_token=names[-1] if more else "")
    size = 0
    for name in names:
        views.agent(state, view := response.agents.add(), name)
        size += view.ByteSize()
        if size > limits.ANSWER_BYTES and name != names[-1]:
            response.next_page_token = name
            break
    return response


def list_dispatches(
    state: State, ticket: Ticket, request: api.ListDispatchesRequest
) -> api.ListDispatchesResponse:
    """The calls of a parent, or what is open."""
    live, after = state.live, request.page_token
    agent = limits.name("agent", request.agent.casefold())
    if request.parent:
        callees = sorted(call.callee for call in state.calls(lookup.dispatch(state, request.parent)))
        ids, more = _page((id for id in callees if id > after), request.page_size)
    else:
        among: Iterable[Dispatch] = live.dispatches.values()
        if request.running or request.parked:
            among = sorted((live.runs if request.running else live.parked).values(), key=lambda d: d.id)
        elif request.root or agent:
            among = (live.by_root.of(request.root) if request.root else live.by_agent.of(agent)).values()
        if sender := limits.name("sender", request.sender.casefold()):
            among = (d for d in among if d.source_agent == sender and d.origin != pb.ORIGIN_USER)
        root = request.root
        wanted = (d.id for d in among if d.id > after and agent in ("", d.agent) and root in ("", d.root))
        ids, more = _page(wanted, request.page_size)
    return dispatches(state, ticket, request, ids, ids if more else [*ids[:-1], ""])


def dispatches(
    state: State,
    ticket: Ticket,
    request: api.ListDispatchesRequest,
    ids: Sequence[str],
    tokens: Sequence[str],
) -> api.ListDispatchesResponse:
    """A page of these dispatches, cut short if it grows too large.

    Each has the token that goes on after it.
    """
    response = api.ListDispatchesResponse()
    views.open_answer(ticket)
    ticket.room = min(ticket.room, limits.ANSWER_BYTES // 2) if request.bodies else -1
    agent, size = limits.name("agent", request.agent.casefold()), 0
    for d, token in zip(state.dispatches.rows(ids), tokens, strict=False):
        response.next_page_token = token
        if agent in ("", d.agent):
            views.dispatch(state, ticket, view := response.dispatches.add(), d)
            size += view.ByteSize()
            if size > limits.ANSWER_BYTES // 2:
                break
    return response


def sessions(
    state: State, ticket: Ticket, ids: Sequence[str], next_page_token: str, tokens: Sequence[str] = ()
) -> api.ListSessionsResponse:
    """With the token that goes on after each, the page is cut short if it grows too large."""
    response = api.ListSessionsResponse(next_page_token=next_page_token)
    size = 0
    for number, session in enumerate(state.sessions.rows(ids)):
        views.session(state, ticket, view := response.sessions.add(), session)
        size += view.ByteSize()
        if size > limits.ANSWER_BYTES and tokens and session.id != ids[-1]:
            response.next_page_token = tokens[number]
            break
    return response


def effects_of_dispatch(
    state: State, ticket: Ticket, request: api.ListEffectsRequest
) -> api.ListEffectsResponse:
    own = inheritance.own_effects(state, lookup.dispatch(state, request.dispatch))
    found, more = _page((e for e in own if f"{e.serial:016x}" > request.page_token), request.page_size)
    return effects(state, ticket, [effect.id for effect in found], f"{found[-1].serial:016x}" if more else "")


def effects(
    state: State, ticket: Ticket, ids: Sequence[str], next_page_token: str
) -> api.ListEffectsResponse:
    response = api.ListEffectsResponse(next_page_token=next_page_token)
    views.open_answer(ticket)
    ticket.room = min(ticket.room, limits.ANSWER_BYTES // 2)
    for effect in inheritance.effects(state, ids):
        views.effect_with_output(state, ticket, response.effects.add(), effect)
    return response
