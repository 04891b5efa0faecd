"""The Batch stream: many calls in each frame, which is what makes a Python server fast."""

import asyncio
import time
from collections import deque
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..core import limits
from ..core.refusals import invalid, quoted
from ..writer import meters
from ..writer.calls import Answer, Call, serialized, try_again
from .access import Access
from .methods import METHODS
from .router import Router, Started, interrupt, outlasts_its_carrier, refusal_for

OPEN_CALLS = 100_000
# A client that does not read its answers is not read from either.
_UNSENT_FRAMES = 16
_ANSWER_FRAMING_BYTES = 24
# A frame may hold 100,000 calls, and other streams must be heard in between.
_CALLS_AT_ONCE = 1_000
# How long a caller whose server has failed it has to come back by another way.
RETURN_SECONDS = 10.0
# Longer than a change of writer takes.
_STRANDED_SECONDS = 4.0
# Longer than one try at a server that is cut off takes.
_SAME_OUTAGE_SECONDS = 8.0


class BatchStream:
    def __init__(self, router: Router, access: Access, context: grpc.aio.ServicerContext[Any, Any]) -> None:
        self._router, self._access, self._context = router, access, context
        self._open: dict[int, Started] = {}
        self._frames: deque[api.BatchResponse] = deque()
        self._frame_bytes = 0
        self._changed = asyncio.Event()
        self._drained = asyncio.Event()
        self._ending: pb.Refusal | None = None
        self._unavailable_since = self._unavailable_at = 0.0

    def end(self, refusal: pb.Refusal) -> None:
        """Ends the stream with this status, once the answers that it has are sent."""
        self._ending = refusal
        self._changed.set()
        self._let_go(returning=refusal.reason == pb.REASON_UNAVAILABLE)

    def _let_go(self, returning: bool) -> None:
        """Interrupts the open calls. If it is a server that has gone and not their caller, only once the
        caller has had time to try again: an Enter must not lose its place to a restart on its way.
        """
        loop = asyncio.get_running_loop()
        while self._open:
            _, started = self._open.popitem()
            if returning and outlasts_its_carrier(started):
                loop.call_later(RETURN_SECONDS, interrupt, started)
            else:
                interrupt(started)

    async def serve(self) -> pb.Refusal | None:
        reading = asyncio.create_task(self._read())
        reading.add_done_callback(lambda _: self._changed.set())
        try:
            while True:
                self._changed.clear()
                while self._frames:
                    await self._context.write(self._frames.popleft().SerializeToString())
                self._drained.set()
                if self._ending or (reading.done() and (reading.exception() or not self._open)):
                    return self._ending
                if not self._changed.is_set():
                    await self._changed.wait()
        finally:
            reading.cancel()
            self._let_go(returning=self._access.forwarded)

    async def _read(self) -> None:
        while isinstance(data := await self._context.read(), bytes):
            try:
                frame = api.BatchRequest.FromString(data)
            except DecodeError:
                return self.end(invalid("frame", "is no BatchRequest. Check the client's encoding.").proto)
            for first in range(0, len(frame.calls), _CALLS_AT_ONCE):
                if first:
                    await asyncio.sleep(0)
                if self._ending:
                    return
                for call in frame.calls[first : first + _CALLS_AT_ONCE]:
                    self._start(call.id, call.method, call.request)
                while len(self._frames) > _UNSENT_FRAMES or len(self._open) > 2 * OPEN_CALLS:
                    self._drained.clear()
                    await self._drained.wait()

    def _start(self, id: int, name: str, request: bytes) -> None:
        method, open_calls = METHODS.get(name), self._open
        if not name:
            if started := open_calls.pop(id, None):
                interrupt(started)
        elif id in open_calls:
            self.end(invalid("id", f"{id} is that of an open call. Give each call its own.").proto)
        elif method is None or not (method.command or method.handler):
            self._refuse(id, invalid("method", f"is {quoted(name)}. Name a unary RPC, such as Send.").proto)
        elif len(open_calls) >= OPEN_CALLS and not (method.command and method.command.urgent):
            self._refuse(id, try_again(pb.REASON_OVERLOADED, "This stream has too many open calls.").proto)
        else:
            try:
                open_calls[id] = self._router.start(self._access, method, request, self._reply, id)
            except Exception as error:
                self._refuse(id, refusal_for(error))

    def _reply(self, call: Call, answer: Answer) -> None:
        if call.gone or self._open.pop(call.id, None) is None:
            return
        if type(answer) is pb.Refusal:
            self._refuse(call.id, answer)
        else:
            response = serialized(answer)
            self._next_answer(call.id, response).response = response

    def _refuse(self, id: int, refusal: pb.Refusal) -> None:
        data = refusal.SerializeToString()
        self._next_answer(id, data).refusal = data
        # The server that forwarded a call counts its refusal.
        meters.refusals[refusal.reason] += not self._access.forwarded
        if refusal.reason == pb.REASON_UNAVAILABLE and self._is_stranded():
            self.end(refusal)

    def _next_answer(self, id: int, data: bytes) -> api.BatchAnswer:
        self._frame_bytes += len(data) + _ANSWER_FRAMING_BYTES
        if not self._frames or self._frame_bytes > limits.ANSWER_BYTES:
            self._frames.append(frame := api.BatchResponse())
            self._add_answer, self._frame_bytes = frame.answers.add, len(data)
            self._changed.set()
        out = self._add_answer()
        out.id = id
        return out

    def _is_stranded(self) -> bool:
        """Whether another server might do better. A client moves on only when its stream ends."""
        now, writers = time.monotonic(), self._router.writers
        if now - self._unavailable_at > _SAME_OUTAGE_SECONDS:
            self._unavailable_since = now
        self._unavailable_at = now
        return writers.behind or (
            bool(writers.roll.others) and now - self._unavailable_since > _STRANDED_SECONDS
        )
