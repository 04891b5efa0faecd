"""Finding the dispatch or session that a caller names."""

from turnkeeper.v1 import types_pb2 as pb

from . import ids, limits
from .refusals import Refusal, quoted
from .rows import Dispatch, Session
from .state import State


def by_key(state: State, agent: str, key: str) -> Dispatch | None:
    pointer = state.work_keys[agent + ids.SEPARATOR + key]
    return state.dispatches.row(pointer.dispatch) if pointer else None


def by_id(state: State, id: str) -> Dispatch | None:
    """By its own id or by that of one of its runs."""
    id = id.partition(".")[0]
    return state.dispatches[id] if ids.is_dispatch(id) else None


def dispatch(state: State, name: str, agent: str = "") -> Dispatch:
    name = limits.required("dispatch", name)
    d = by_id(state, name)
    if d is None and agent:
        d = by_key(state, limits.agent_name("agent", agent), name)
    if d is None:
        raise Refusal(
            pb.REASON_NOT_FOUND,
            f"There is no dispatch {quoted(name)}. Pass the id from its receipt, "
            "or a work key with its agent.",
        )
    return d


def named_address(agent: str, name: str) -> str:
    return f"{agent}{ids.SEPARATOR}named:{name}"


def open_session(state: State, address: str) -> Session | None:
    found = state.addresses[address]
    session = state.sessions.row(found.session) if found else None
    return None if session is None or session.closed_at else session


def session(state: State, name: str, agent: str = "") -> Session:
    name = limits.required("session", name)
    found = None
    if ids.is_session(name):
        found = state.sessions[name]
    elif agent and (address := state.addresses[named_address(limits.agent_name("agent", agent), name)]):
        found = state.sessions.row(address.session)
    if found is None:
        raise no_session(name)
    return found


def no_session(name: str) -> Refusal:
    return Refusal(
        pb.REASON_NOT_FOUND,
        f"There is no session {quoted(name)}. Pass the id from a receipt, "
        "or a session's name with its agent. "
        "To start a new conversation, use Send.",
    )
