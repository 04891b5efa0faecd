"""The line of the sync SDK. A lone call is unary, and calls that overlap share a Batch stream.

So a short program starts no thread, and a busy one does not pay for an RPC with each call.
"""

from __future__ import annotations

import itertools
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

import grpc

from turnkeeper._errors import Refused, Unavailable
from turnkeeper._frames import BATCH_PATH, Frames, admits_to_a_stream, answers, copy_of
from turnkeeper._unary import SIGNAL_SECONDS, Halt, Server, UnaryLine

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from turnkeeper._endpoint import Endpoint

# An unused stream ends, so that a connection that is dropped without `disconnect` leaves no thread.
_IDLE_SECONDS = 2.0
_SOON_SECONDS = 0.005


class _Call:
    """One call on a stream, with the two methods of a gRPC future that a `Halt` uses."""

    def __init__(self, stream: _Stream, call_id: int) -> None:
        self._stream, self._id = stream, call_id
        self.answer: SimpleQueue[bytes | Exception] = SimpleQueue()

    def result(self) -> bytes:
        timeout = SIGNAL_SECONDS if threading.current_thread() is threading.main_thread() else None
        answer = None
        while answer is None:
            with suppress(Empty):
                answer = self.answer.get(timeout=timeout)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def cancel(self) -> None:
        if self._stream.interrupt(self._id):
            self.answer.put(grpc.FutureCancelledError())


class _Stream:
    """One Batch stream, from its opening until it breaks or falls idle. gRPC's own thread writes it."""

    def __init__(self, line: SyncLine, server: Server) -> None:
        self._line, self._address = line, server.address
        self._open: dict[int, _Call] = {}
        self._ids = itertools.count(1)
        self._frames = Frames()
        self._changed = threading.Condition(threading.Lock())
        self._over = False
        self._rpc: Iterator[bytes] = server.channel.stream_stream(BATCH_PATH)(
            self._write(), metadata=server.metadata
        )
        threading.Thread(target=self._read, name="turnkeeper-stream", daemon=True).start()

    def begin(self, method: str, payload: bytes) -> _Call | None:
        """None if the stream is over."""
        with self._changed:
            if self._over:
                return None
            call_id = next(self._ids)
            call = self._open[call_id] = _Call(self, call_id)
            self._frames.put(call_id, method, payload)
            self._changed.notify()
        return call

    def interrupt(self, call_id: int) -> bool:
        """Returns whether the call was still open."""
        with self._changed:
            if self._open.pop(call_id, None) is None:
                return False
            self._frames.put(call_id, "", b"")
            self._changed.notify()
        return True

    def _write(self) -> Iterator[bytes]:
        while True:
            with self._changed:
                while not self._frames:
                    if self._over or not (self._changed.wait(_IDLE_SECONDS) or self._open or self._frames):
                        self._over = True
                        return
                frame = self._frames.take()
            yield frame

    def _read(self) -> None:
        failure: Refused = Unavailable(f"The stream to {self._address} has ended.")
        try:
            for frame in self._rpc:
                self._line.reached = True
                for call_id, answer in answers(frame):
                    if call := self._open.pop(call_id, None):
                        call.answer.put(answer)
        except grpc.RpcError as error:
            failure = self._line.refusal(error, self._address)
        finally:
            with self._changed:
                self._over = True
                self._changed.notify()
            for call_id in list(self._open):
                if call := self._open.pop(call_id, None):
                    call.answer.put(copy_of(failure))


class SyncLine(UnaryLine):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._lock = threading.Lock()
        self._under_way = 0
        self._streams: dict[Server, _Stream] = {}
        self._unary: UnaryLine | None = None
        # None while no thread calls them back.
        self._soon: list[Callable[[], None]] | None = None

    def carry(self, server: Server, method: str, path: str, payload: bytes, halt: Halt | None) -> bytes:
        call = None
        try:
            with self._lock:
                self._under_way += 1
                if self._under_way > 1 and self.reached and admits_to_a_stream(server.metadata):
                    call = self._begin(server, method, payload)
            if call is None:
                return super().carry(server, method, path, payload, halt)
            return halt.result(call) if halt else call.result()
        finally:
            if call:
                call.cancel()
            with self._lock:
                self._under_way -= 1

    def _begin(self, server: Server, method: str, payload: bytes) -> _Call | None:
        stream = self._streams.get(server)
        if call := stream and stream.begin(method, payload):
            return call
        stream = self._streams[server] = _Stream(self, server)
        return stream.begin(method, payload)

    def unary(self) -> UnaryLine:
        with self._lock:
            self._unary = self._unary or UnaryLine(self.endpoint)
        return self._unary

    async def disconnect(self) -> None:
        await super().disconnect()
        if self._unary:
            await self._unary.disconnect()

    def soon(self, callback: Callable[[], None]) -> None:
        with self._lock:
            if self._soon is None:
                self._soon = []
                threading.Thread(target=self._call_back, name="turnkeeper", daemon=True).start()
            self._soon.append(callback)

    def _call_back(self) -> None:
        while True:
            with self._lock:
                callbacks = self._soon
                self._soon = [] if callbacks else None
            if not callbacks:
                return
            time.sleep(_SOON_SECONDS)
            for callback in callbacks:
                callback()

    def later(self, seconds: float, callback: Callable[[], None]) -> None:
        timer = threading.Timer(seconds, callback)
        timer.daemon = True
        timer.start()
