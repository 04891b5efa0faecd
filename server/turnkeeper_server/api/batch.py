"""The Batch stream: many calls in each frame, which is what makes a Python server fast."""

import asyncio
from collections import deque
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..core import limits
from ..core.refusals import invalid, quoted
from ..writer.calls import Call, try_again
from .access import Access
from .methods import METHODS
from .router import Router, Started, interrupt, refusal_for

OPEN_CALLS = 100_000
# A client that does not read its answers is not read from either.
_UNSENT_FRAMES = 16
_ANSWER_FRAMING_BYTES = 24


class BatchStream:
    def __init__(self, router: Router, access: Access, context: grpc.aio.ServicerContext[Any, Any]) -> None:
        self._router, self._access, self._context = router, access, context
        self._open: dict[int, Started] = {}
        self._frames: deque[api.BatchResponse] = deque()
        self._frame_bytes = 0
        self._changed = asyncio.Event()
        self._drained = asyncio.Event()
        self._ending: pb.Refusal | None = None

    def end(self, refusal: pb.Refusal) -> None:
        """Ends the stream with this status, once the answers that it has are sent."""
        self._ending = refusal
        self._changed.set()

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
            for started in self._open.values():
                interrupt(started)
            self._open.clear()

    async def _read(self) -> None:
        while isinstance(data := await self._context.read(), bytes):
            try:
                frame = api.BatchRequest.FromString(data)
            except DecodeError:
                return self.end(invalid("frame", "is no BatchRequest. Check the client's encoding.").proto)
            for call in frame.calls[:]:
                self._start(call.id, call.method, call.request)
            while len(self._frames) > _UNSENT_FRAMES:
                self._drained.clear()
                await self._drained.wait()

    def _start(self, id: int, name: str, request: bytes) -> None:
        method = METHODS.get(name)
        if not name:
            if started := self._open.pop(id, None):
                interrupt(started)
        elif id in self._open:
            self.end(invalid("id", f"{id} is that of an open call. Give each call its own.").proto)
        elif method is None or not (method.command or method.handler):
            self._answer(id, invalid("method", f"is {quoted(name)}. Name a unary RPC, such as Send.").proto)
        elif len(self._open) >= OPEN_CALLS and not (method.command and method.command.urgent):
            self._answer(id, try_again(pb.REASON_OVERLOADED, "This stream has too many open calls.").proto)
        else:
            try:
                self._open[id] = self._router.start(self._access, method, request, self._reply, id)
            except Exception as error:
                self._answer(id, refusal_for(error))

    def _reply(self, call: Call, answer: Message) -> None:
        if not call.gone and self._open.pop(call.id, None) is not None:
            self._answer(call.id, answer)

    def _answer(self, id: int, answer: Message) -> None:
        data = answer.SerializeToString()
        self._frame_bytes += len(data) + _ANSWER_FRAMING_BYTES
        if not self._frames or self._frame_bytes > limits.ANSWER_BYTES:
            self._frames.append(api.BatchResponse())
            self._frame_bytes = len(data)
            self._changed.set()
        out = self._frames[-1].answers.add()
        out.id = id
        if type(answer) is pb.Refusal:
            out.refusal = data
        else:
            out.response = data
