"""Which session a message goes to."""

from msgspec import Struct

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import ids, lookup
from .intake import RESUME, Intake
from .refusals import Refusal, invalid, quoted
from .rows import Dispatch, Session
from .state import State


class Destination(Struct, gc=False):
    """A session that exists, or how to open it."""

    session: Session | None
    kind: int = 0
    name: str = ""
    address: str = ""
    # The message goes back to the session that sent the caller's dispatch.
    back: bool = False


def pair_address(state: State, agent: str, identity: str) -> str:
    return f"{agent}{ids.SEPARATOR}{'all' if state.policies[agent].one_session else identity}"


def pair(state: State, agent: str, identity: str) -> Destination:
    address = pair_address(state, agent, identity)
    session = lookup.open_session(state, address)
    if session:
        return Destination(session)
    name = "" if state.policies[agent].one_session else identity.partition(":")[2]
    return Destination(None, pb.SESSION_KIND_PAIR, name, address)


def agent_of(state: State, intake: Intake) -> str:
    if not (intake.work.session and ids.is_session(intake.work.session)):
        return intake.work.agent
    session = lookup.session(state, intake.work.session)
    if intake.work.agent not in ("", session.agent):
        raise invalid(
            "agent", f"is not {quoted(session.agent)}, whose session {session.id} is. Leave it out."
        )
    return session.agent


def choose(state: State, intake: Intake, agent: str, caller: Dispatch | None) -> Destination:
    name = intake.work.session
    if intake.child:
        return Destination(None, pb.SESSION_KIND_CHILD)
    if name and ids.is_session(name):
        return Destination(_still_open(lookup.session(state, name)))
    if name:
        address = lookup.named_address(agent, name)
        destination = Destination(lookup.open_session(state, address), pb.SESSION_KIND_NAMED, name, address)
    elif intake.work.fork:
        name = f"fork-{state.next_serial():x}"
        destination = Destination(None, pb.SESSION_KIND_NAMED, name, lookup.named_address(agent, name))
    elif caller and caller.source_agent == agent and caller.source_session:
        destination = Destination(_still_open(state.sessions.row(caller.source_session)), back=True)
    else:
        destination = pair(state, agent, "agent:" + caller.agent if caller else intake.identity)
    if intake.verb == RESUME and destination.session is None:
        raise lookup.no_session(name or f"with {agent}")
    return destination


def _still_open(session: Session) -> Session:
    if session.closed_at:
        raise Refusal(
            pb.REASON_SESSION_CLOSED,
            f"Session {session.id} of {quoted(session.agent)} was closed, and nobody reads it any more. "
            "Drop the message, or send it to another session by name or with `fork`.",
            session=session.id,
        )
    return session


def open_for(state: State, destination: Destination, admitted: ev.Admitted) -> str:
    """The destination's id. If it is new, the dispatch that is about to be admitted opens it."""
    if destination.session:
        return destination.session.id
    provenance = admitted.provenance
    opened = ev.SessionOpened(
        dispatch=provenance.cause,
        session=ids.session_id(state.next_serial()),
        agent=admitted.work.agent,
        kind=destination.kind,
        name=destination.name,
        address=destination.address,
        origin=provenance.kind,
        made_by=provenance.source_agent or provenance.key_name,
    )
    if destination.kind == pb.SESSION_KIND_CHILD:
        opened.depth, opened.lineage = admitted.depth, admitted.lineage
    state.emit(opened)
    return opened.session
