"""Keeping an answer under gRPC's default 4 MiB. One that passed it would fail on every retry."""

from collections.abc import Callable, Iterable

from google.protobuf.message import Message

from turnkeeper.v1 import types_pb2 as pb

from . import limits
from .state import State, Ticket

# Bodies have ANSWER_BYTES of this. The rest of the 4 MiB is for whatever frames the answer.
_WHOLE_BYTES = limits.ANSWER_BYTES + 768 * 1024


def of(state: State, out: Message, wanted: int) -> int:
    """Its size once the writer has filled it in. `wanted` bodies were wanted before it was begun."""
    return out.ByteSize() + sum(body.size for body in state.wanted_bodies[wanted:])


def overflows(state: State, out: Message, wanted: int) -> bool:
    return of(state, out, wanted) > _WHOLE_BYTES


def fit(state: State, ticket: Ticket, out: pb.Run | pb.Outcome, fill: Callable[[], None]) -> None:
    """Fills in a message that carries many others, leaving out as much as it must of what can be fetched:
    their bodies, then their labels and evidence, then the older history.
    """
    wanted, room = len(state.wanted_bodies), ticket.room
    fill()
    if not overflows(state, out, wanted):
        return
    out.Clear()
    del state.wanted_bodies[wanted:]
    ticket.room = min(room, limits.BODY_BYTES)
    fill()
    if not overflows(state, out, wanted):
        return
    if isinstance(out, pb.Outcome):
        return _leave_out_details([], [out])
    history = out.history
    _leave_out_details([*out.steers, *history.steers], out.outcomes)
    _leave_out_details([], (call.outcome for call in history.calls if call.HasField("outcome")))
    for earlier in (history.calls, history.effects, history.steers):
        while earlier and overflows(state, out, wanted):
            del earlier[: (len(earlier) + 1) // 2]


def _leave_out_details(messages: list[pb.Message], outcomes: Iterable[pb.Outcome]) -> None:
    for outcome in outcomes:
        del outcome.effects[:], outcome.children[:]
        messages += outcome.reports
    for message in messages:
        message.ClearField("labels")
