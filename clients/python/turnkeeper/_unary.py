"""The line of the sync SDK, and of every lease: plain unary calls that block their thread."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, Any

import grpc

from turnkeeper._errors import BadKey, Stopped, Unavailable
from turnkeeper._line import MAX_REQUEST_BYTES, METHODS, WATCH_PATH, Line, Retries, finish, too_large
from turnkeeper.v1 import keeper_pb2

if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Coroutine

    from turnkeeper._endpoint import Endpoint

# Only these can wait for long. The rest are not worth the thread that an interruptible call costs.
_BLOCKING = {"Send", "Spawn", "Resume", "Enter", "Wait", "Cancel", "CloseSession", "Poll"}


class Halt:
    """Interrupts the waits of a thread, which cannot be cancelled as a task can."""

    def __init__(self) -> None:
        self._reason = ""
        self._pulled = threading.Event()
        self._calls: set[Any] = set()

    def pull(self, reason: str) -> None:
        self._reason = reason
        self._pulled.set()
        for call in list(self._calls):
            call.cancel()

    def sleep(self, seconds: float) -> None:
        if self._pulled.wait(seconds):
            raise Stopped(self._reason)

    def result(self, call: Any) -> Any:
        self._calls.add(call)
        try:
            self.sleep(0)
            return call.result()
        except grpc.FutureCancelledError:
            raise Stopped(self._reason) from None
        finally:
            call.cancel()
            self._calls.discard(call)


class _Bell:
    def __init__(self) -> None:
        self._event = threading.Event()
        self.set, self.clear = self._event.set, self._event.clear

    async def wait(self, timeout: float | None = None) -> bool:
        if timeout is None and threading.current_thread() is threading.main_thread():
            # A signal that lands on another thread does not wake this one, which alone can handle it.
            while not self._event.wait(0.25):
                pass
        return self._event.wait(timeout)


class _Server:
    """A channel to one address."""

    def __init__(self, endpoint: Endpoint, address: str) -> None:
        self.address = address
        self.channel = endpoint.channel(address, grpc)
        self.metadata: tuple[tuple[str, str], ...] | None = None


class UnaryLine(Line):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._servers = [_Server(endpoint, address) for address in endpoint.addresses]
        self._server = self._servers[0]

    async def call(self, request: Any, halt: Halt | None = None, patience: float | None = None) -> Any:
        retries = None
        while True:
            try:
                return self.call_once(request, halt)
            except Unavailable as error:
                retries = retries or Retries(self, patience)
                pause = retries.pause(error)
            await self.sleep(pause, halt)

    def call_once(self, request: Any, halt: Halt | None = None, timeout: float | None = None) -> Any:
        method, path, parse = METHODS[type(request)]
        payload = request.SerializeToString()
        if len(payload) > MAX_REQUEST_BYTES:
            raise too_large(method, len(payload))
        if halt:
            halt.sleep(0)
        server = self._choose()
        rpc = server.channel.unary_unary(path)
        try:
            if halt and method in _BLOCKING:
                answer = halt.result(rpc.future(payload, metadata=server.metadata))
            else:
                answer = rpc(payload, metadata=server.metadata, timeout=timeout)
        except grpc.RpcError as error:
            raise self._failed(server, error) from None
        self.reached = True
        return parse(answer)

    async def watch(self, request: keeper_pb2.WatchRequest) -> AsyncGenerator[keeper_pb2.WatchResponse, None]:
        server = self._choose()
        stream = server.channel.unary_stream(WATCH_PATH)(
            request.SerializeToString(), metadata=server.metadata
        )
        try:
            for response in stream:
                self.reached = True
                yield keeper_pb2.WatchResponse.FromString(response)
        except grpc.RpcError as error:
            raise self._failed(server, error) from None
        finally:
            stream.cancel()

    def _choose(self) -> _Server:
        self.check_open()
        server = self._server
        if server.metadata is None or not self.reached:
            server.metadata = self.endpoint.metadata(server.address)
        return server

    def _failed(self, server: _Server, error: grpc.RpcError) -> Exception:
        refusal = self.refusal(error, server.address)
        if isinstance(refusal, BadKey):
            server.metadata = None  # The key file may have been written since it was read.
        elif isinstance(refusal, Unavailable):
            self._server = self._servers[(self._servers.index(server) + 1) % len(self._servers)]
        return refusal

    async def sleep(self, seconds: float, halt: Halt | None = None) -> None:
        (halt or time).sleep(seconds)

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        threading.Thread(target=finish, args=[coroutine], name="turnkeeper", daemon=True).start()

    def soon(self, callback: Callable[[], None]) -> None:
        self.later(0.005, callback)

    def later(self, seconds: float, callback: Callable[[], None]) -> None:
        timer = threading.Timer(seconds, callback)
        timer.daemon = True
        timer.start()

    def hand_over(self, callback: Callable[[], None]) -> None:
        callback()

    def bell(self) -> Any:
        return _Bell()

    def halt(self) -> Halt:
        return Halt()

    def unary(self) -> UnaryLine:
        return self

    async def disconnect(self) -> None:
        self.closed = True
        for server in self._servers:
            server.channel.close()
