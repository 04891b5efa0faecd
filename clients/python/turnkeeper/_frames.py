"""The frames of a Batch stream, for whichever line carries them."""

from __future__ import annotations

from collections import deque

from turnkeeper._errors import Refused
from turnkeeper._line import MAX_REQUEST_BYTES
from turnkeeper.v1 import keeper_pb2

BATCH_PATH = "/turnkeeper.v1.KeeperService/Batch"
CALL_FRAMING_BYTES = 64


class Frames(deque[keeper_pb2.BatchRequest]):
    """The calls that have yet to be written, in as few frames as the size limit allows."""

    _room = 0

    def put(self, call_id: int, method: str, payload: bytes) -> None:
        """Without a method, this interrupts the call."""
        size = len(payload) + CALL_FRAMING_BYTES
        if size > self._room:
            self.append(frame := keeper_pb2.BatchRequest())
            self._add, self._room = frame.calls.add, MAX_REQUEST_BYTES
        self._room -= size
        call = self._add()
        call.id, call.method, call.request = call_id, method, payload

    def take(self) -> bytes:
        frame = self.popleft()
        if not self:
            self._room = 0
        return frame.SerializeToString()


def admits_to_a_stream(metadata: tuple[tuple[str, str], ...] | None) -> bool:
    """A stream needs a bearer. Only a unary call is let in by the token in its request."""
    return "authorization" in dict(metadata or ())


def answers(frame: bytes) -> list[tuple[int, bytes | Refused]]:
    """Each call's id, with its serialized response or its refusal."""
    return [
        (answer.id, Refused.parse(refusal) if (refusal := answer.refusal) else answer.response)
        for answer in keeper_pb2.BatchResponse.FromString(frame).answers
    ]


def copy_of(failure: Refused) -> Refused:
    """Each call that a broken stream fails needs an exception of its own, for its own traceback."""
    return type(failure)(failure.message, failure.proto)
