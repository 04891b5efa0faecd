"""The line of the async SDK: every call goes over one Batch stream, a loop tick's calls in one frame.

A call costs one future and nothing else: no task, timer or lock.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import grpc

from turnkeeper._errors import Refused, Unavailable
from turnkeeper._frames import BATCH_PATH, Frames, admits_to_a_stream, answers, copy_of
from turnkeeper._line import METHODS, WATCH_PATH, Line, Retries, serialized
from turnkeeper._unary import Halt, UnaryLine
from turnkeeper.v1 import keeper_pb2

if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Coroutine

    from turnkeeper._endpoint import Endpoint

_FINISH_SECONDS = 2.0


class _Bell:
    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.set, self.clear = self._event.set, self._event.clear

    async def wait(self, timeout: float | None = None) -> bool:
        with suppress(asyncio.TimeoutError):
            return self._event.is_set() or await asyncio.wait_for(self._event.wait(), timeout)
        return False


class _Stream:
    """One Batch stream, from its opening to its first error."""

    def __init__(self, line: BatchLine, address: str, rpc: Any) -> None:
        self.open: dict[int, asyncio.Future[Any]] = {}
        self._line = line
        self._address = address
        self._rpc = rpc
        self._frames = Frames()
        self._idle: asyncio.Future[None] | None = None
        self._writer = line.start(self._write())
        self._reader = line.start(self._read())
        self._finishing = False

    def put(self, call_id: int, method: str, payload: bytes) -> None:
        self._frames.put(call_id, method, payload)
        if idle := self._idle:
            self._idle = None
            if not idle.done():
                idle.set_result(None)

    async def finish(self) -> None:
        """Let the server end the stream. Cancelled here, its last gRPC events could outlive the loop."""
        self._finishing = True
        # Interrupting a call that is not open does nothing, but it wakes the writer.
        for call_id in self.open or (0,):
            self.put(call_id, "", b"")
        await asyncio.wait([self._reader], timeout=_FINISH_SECONDS)

    async def _write(self) -> None:
        # The reader meets the same error, and reports it.
        with suppress(grpc.RpcError, asyncio.InvalidStateError, grpc.aio.InternalError):
            while True:
                if not self._frames and self._finishing:
                    await self._rpc.done_writing()
                    return
                if not self._frames:
                    self._idle = self._line.loop.create_future()
                    await self._idle
                    # Handlers that the last answers started have yet to make their first calls.
                    await asyncio.sleep(0)
                await self._rpc.write(self._frames.take())

    async def _read(self) -> None:
        failure: Refused = Unavailable(f"The stream to {self._address} has ended.")
        take, line = self.open.pop, self._line
        try:
            while (frame := await self._rpc.read()) is not grpc.aio.EOF:
                line.reached = True
                for call_id, answer in answers(frame):
                    waiter = take(call_id, None)
                    if waiter is not None and not waiter.done():
                        waiter.set_result(answer)
            # The status is the stream's last event.
            await self._rpc.code()
            if self._finishing:
                # The server can answer the close before gRPC has reported it as sent.
                await asyncio.wait([self._writer])
        except grpc.RpcError as error:
            failure = line.refusal(error, self._address)
        finally:
            self._writer.cancel()
            self._rpc.cancel()
            line.forget(self)
            for waiter in self.open.values():
                if not waiter.done():
                    waiter.set_result(copy_of(failure))


class BatchLine(Line):
    loop: asyncio.AbstractEventLoop
    # Runs are granted only while a Poll is open, and one stream keeps their answers in order.
    polls = 3

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._channels: dict[str, Any] = {}
        self._turn = 0
        self._stream: _Stream | None = None
        self._last_call = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._soon: list[Callable[[], None]] = []
        self._unary: UnaryLine | None = None

    async def call(self, request: Any, halt: Halt | None = None, patience: float | None = None) -> Any:
        method, path, parse = METHODS[type(request)]
        payload = serialized(request)
        retries = None
        while True:
            if stream := self._stream or self._open():
                self._last_call = call_id = self._last_call + 1
                waiter = stream.open[call_id] = self.loop.create_future()
                stream.put(call_id, method, payload)
                try:
                    answer = await waiter
                except asyncio.CancelledError:
                    if stream.open.pop(call_id, None) is not None:
                        stream.put(call_id, "", b"")
                    raise
            else:
                answer = await self._call_alone(path, payload)
            if type(answer) is bytes:
                return parse(answer)
            if not isinstance(answer, Unavailable):
                raise answer
            retries = retries or Retries(self, patience)
            await asyncio.sleep(retries.pause(answer))

    def _open(self) -> _Stream | None:
        address, channel = self._choose()
        if admits_to_a_stream(metadata := self.endpoint.metadata(address)):
            self._stream = _Stream(self, address, channel.stream_stream(BATCH_PATH)(metadata=metadata))
        return self._stream

    async def _call_alone(self, path: str, payload: bytes) -> Any:
        address, channel = self._choose()
        try:
            answer = await channel.unary_unary(path)(payload, metadata=self.endpoint.metadata(address))
        except grpc.RpcError as error:
            refusal = self.refusal(error, address)
            self._turn += isinstance(refusal, Unavailable)
            return refusal
        self.reached = True
        return answer

    def _choose(self) -> tuple[str, Any]:
        self.check_open()
        self.attach()
        address = self.endpoint.addresses[self._turn % len(self.endpoint.addresses)]
        if address not in self._channels:
            self._channels[address] = self.endpoint.channel(address, grpc.aio)
        return address, self._channels[address]

    def attach(self) -> None:
        """Belong to the running loop from now on. `connect` itself may be called outside one."""
        running = asyncio.get_running_loop()
        if vars(self).setdefault("loop", running) is not running:
            raise RuntimeError("This connection to Turnkeeper belongs to another event loop. Connect again.")

    def forget(self, stream: _Stream) -> None:
        if self._stream is stream:
            self._stream = None
            self._turn += 1

    async def watch(self, request: keeper_pb2.WatchRequest) -> AsyncGenerator[keeper_pb2.WatchResponse, None]:
        address, channel = self._choose()
        metadata = self.endpoint.metadata(address)
        stream = channel.unary_stream(WATCH_PATH)(request.SerializeToString(), metadata=metadata)
        try:
            async for response in stream:
                self.reached = True
                yield keeper_pb2.WatchResponse.FromString(response)
        except grpc.RpcError as error:
            self._turn += 1
            raise self.refusal(error, address) from None
        finally:
            stream.cancel()

    async def sleep(self, seconds: float, halt: Halt | None = None) -> None:
        await asyncio.sleep(seconds)

    def start(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self.loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def soon(self, callback: Callable[[], None]) -> None:
        if not self._soon:
            self.loop.call_soon(self._call_back)
        self._soon.append(callback)

    def _call_back(self) -> None:
        callbacks, self._soon = self._soon, []
        for callback in callbacks:
            callback()

    def later(self, seconds: float, callback: Callable[[], None]) -> None:
        self.loop.call_later(seconds, callback)

    def hand_over(self, callback: Callable[[], None]) -> None:
        self.loop.call_soon_threadsafe(callback)

    def bell(self) -> Any:
        self.attach()
        return _Bell()

    def halt(self) -> None:
        return None

    def unary(self) -> UnaryLine:
        self._unary = self._unary or UnaryLine(self.endpoint)
        return self._unary

    async def disconnect(self) -> None:
        self.closed = True
        if self._unary:
            await self._unary.disconnect()
        if self._stream:
            await self._stream.finish()
        for channel in self._channels.values():
            await channel.close()
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
