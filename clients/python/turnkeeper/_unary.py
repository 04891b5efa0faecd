"""Plain unary calls that block their thread: every lease's line, and the base of the sync SDK's."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING, Any

import grpc

from turnkeeper._errors import BadKey, Refused, Stopped, Unavailable
from turnkeeper._line import METHODS, WATCH_PATH, Line, Retries, finish, serialized
from turnkeeper.v1 import keeper_pb2

if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Coroutine

    from turnkeeper._endpoint import Endpoint

# Only these can wait for long. The rest are not worth the thread that an interruptible call costs.
_BLOCKING = {"Send", "Spawn", "Resume", "Enter", "Wait", "Cancel", "CloseSession", "Poll"}

# A signal that lands on another thread does not wake the main one, which alone can handle it.
SIGNAL_SECONDS = 0.25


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

    def result(self, call: Any) -> bytes:
        self._calls.add(call)
        try:
            self.sleep(0)
            answer: bytes = call.result()
            return answer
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
            while not self._event.wait(SIGNAL_SECONDS):
                pass
        return self._event.wait(timeout)


class Server:
    """A channel to one address."""

    def __init__(self, endpoint: Endpoint, address: str) -> None:
        self.address = address
        self.channel = endpoint.channel(address, grpc)
        self.metadata: tuple[tuple[str, str], ...] | None = None


class UnaryLine(Line):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._servers = [Server(endpoint, address) for address in endpoint.addresses]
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
        payload = serialized(request)
        if halt:
            halt.sleep(0)
        server = self._choose()
        try:
            if timeout is None:
                answer = self.carry(server, method, path, payload, halt if method in _BLOCKING else None)
            else:
                answer = server.channel.unary_unary(path)(payload, metadata=server.metadata, timeout=timeout)
        except grpc.RpcError as error:
            raise self._failed(server, self.refusal(error, server.address)) from None
        except (BadKey, Unavailable) as refusal:
            raise self._failed(server, refusal) from None
        self.reached = True
        return parse(answer)

    def carry(self, server: Server, method: str, path: str, payload: bytes, halt: Halt | None) -> bytes:
        rpc = server.channel.unary_unary(path)
        if halt:
            return halt.result(rpc.future(payload, metadata=server.metadata))
        answer: bytes = rpc(payload, metadata=server.metadata)
        return answer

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
            raise self._failed(server, self.refusal(error, server.address)) from None
        finally:
            stream.cancel()

    def _choose(self) -> Server:
        self.check_open()
        server = self._server
        if server.metadata is None or not self.reached:
            server.metadata = self.endpoint.metadata(server.address)
        return server

    def _failed(self, server: Server, refusal: Refused) -> Refused:
        if isinstance(refusal, BadKey):
            server.metadata = None  # The key file may have been written since it was read.
        elif isinstance(refusal, Unavailable):
            self._server = self._servers[(self._servers.index(server) + 1) % len(self._servers)]
        return refusal

    async def sleep(self, seconds: float, halt: Halt | None = None) -> None:
        (halt or time).sleep(seconds)

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        threading.Thread(target=finish, args=[coroutine], name="turnkeeper", daemon=True).start()

    def hand_over(self, callback: Callable[[], None]) -> None:
        callback()

    def bell(self) -> Any:
        return _Bell()

    def halt(self) -> Halt:
        return Halt()

    async def disconnect(self) -> None:
        self.closed = True
        for server in self._servers:
            server.channel.close()
