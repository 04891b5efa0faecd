"""The gRPC server: the two services, health and reflection."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from turnkeeper.v1 import types_pb2 as pb

from ..store import namespaces
from ..store.database import Database
from ..writer.calls import Call, try_again
from ..writer.writers import Writers
from . import statuses
from .access import Keys, no_key
from .batch import BatchStream
from .methods import METHODS, SERVICES, STREAMERS, Method
from .router import Router, interrupt, refusal_for

Context = grpc.aio.ServicerContext[Any, Any]

_OPTIONS = (
    # Otherwise two servers would share one port in silence.
    ("grpc.so_reuseport", 0),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Thousands of waits may arrive in the same instant, as after a restart.
    ("grpc.server.max_pending_requests", 50_000),
    ("grpc.server.max_pending_requests_hard_limit", 50_000),
)
_READ_CONNECTIONS = 8
_GRACE_SECONDS = 2.0
_HEALTH_SECONDS = 0.5


class CannotListen(Exception):
    pass


class Server:
    def __init__(self, database_url: str, keys: Keys) -> None:
        self.writers = Writers(database_url)
        self._reads = Database(database_url, _READ_CONNECTIONS)
        self._router, self._keys = Router(self.writers, self._reads), keys
        self._grpc = grpc.aio.server(options=_OPTIONS)
        self._health = health.aio.HealthServicer()
        # How to end each open stream. Left alone, they would use up the whole grace period.
        self._streams: set[Callable[[pb.Refusal], None]] = set()
        self._reporting: asyncio.Task[None] | None = None

    def listen(self, address: str) -> int:
        """Returns the port."""
        try:
            return self._grpc.add_insecure_port(address)
        except RuntimeError:
            raise CannotListen(
                f"Cannot listen on {address}: is another server there? Stop it, or pass another --listen."
            ) from None

    async def start(self) -> None:
        for service in SERVICES:
            handlers = {method.name: self._handler(method.name) for method in service.methods}
            self._grpc.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service.full_name, handlers)]
            )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._grpc)
        names = [*(service.full_name for service in SERVICES), health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._grpc)
        await (await self.writers.create(namespaces.DEFAULT)).loaded.wait()
        self._reporting = asyncio.create_task(self._report_health())
        await self._grpc.start()

    async def stop(self) -> None:
        if self._reporting:
            self._reporting.cancel()
        await self._health.enter_graceful_shutdown()
        # First, so that waits are told to try again and are not taken for callers that have gone.
        await self.writers.stop()
        for end in list(self._streams):
            end(try_again(pb.REASON_UNAVAILABLE, "The server is stopping.").proto)
        await self._grpc.stop(_GRACE_SECONDS)
        await self._reads.close()

    async def _report_health(self) -> None:
        statuses, reported = health_pb2.HealthCheckResponse, None
        while True:
            healthy = any(writer.healthy for writer in self.writers.values())
            if healthy != reported:
                for name in ("", *(service.full_name for service in SERVICES)):
                    await self._health.set(name, statuses.SERVING if healthy else statuses.NOT_SERVING)
                reported = healthy
            await asyncio.sleep(_HEALTH_SECONDS)

    def _handler(self, name: str) -> "grpc.RpcMethodHandler[bytes, bytes]":
        if name == "Batch":
            return grpc.stream_stream_rpc_method_handler(self._batch)
        if name in STREAMERS:
            return grpc.unary_stream_rpc_method_handler(partial(self._stream, METHODS[name]))
        return grpc.unary_unary_rpc_method_handler(partial(self._unary, METHODS[name]))

    async def _unary(self, method: Method, request: bytes, context: Context) -> bytes:
        answered: asyncio.Future[Message] = asyncio.get_running_loop().create_future()

        def reply(call: Call, answer: Message) -> None:
            if not answered.done():
                answered.set_result(answer)

        try:
            access = await self._keys.admit(context.invocation_metadata() or ())
            started = self._router.start(access, method, request, reply)
        except Exception as error:
            await statuses.abort(context, refusal_for(error))
        try:
            answer = await answered
        except asyncio.CancelledError:
            interrupt(started)
            raise
        if isinstance(answer, pb.Refusal):
            await statuses.abort(context, answer)
        return answer.SerializeToString()

    async def _stream(self, method: Method, request: bytes, context: Context) -> None:
        async def send() -> None:
            access = await self._keys.admit(context.invocation_metadata() or ())
            writer, parsed, _ = self._router.open(access, method, request)
            async for answer in STREAMERS[method.name](self._router.scope(access, writer), parsed):
                await context.write(answer.SerializeToString())

        ended: asyncio.Future[pb.Refusal] = asyncio.get_running_loop().create_future()
        sending = asyncio.create_task(send())
        try:
            with self._ends_with_server(lambda refusal: None if ended.done() else ended.set_result(refusal)):
                either: list[asyncio.Future[Any]] = [sending, ended]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            sending.cancel()
        if ended.done():
            await statuses.abort(context, ended.result())
        if isinstance(error := sending.exception(), Exception) and not context.done():
            await statuses.abort(context, refusal_for(error))

    async def _batch(self, frames: AsyncIterator[bytes], context: Context) -> None:
        try:
            access = await self._keys.admit(context.invocation_metadata() or ())
            if not access.namespace:
                raise no_key()
        except Exception as error:
            await statuses.abort(context, refusal_for(error))
        stream = BatchStream(self._router, access, context)
        with self._ends_with_server(stream.end):
            refusal = await stream.serve()
        if refusal:
            await statuses.abort(context, refusal)

    @contextlib.contextmanager
    def _ends_with_server(self, end: Callable[[pb.Refusal], None]) -> Iterator[None]:
        self._streams.add(end)
        try:
            yield
        finally:
            self._streams.discard(end)
