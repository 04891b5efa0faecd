"""The gRPC server: the two services, health and reflection."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from turnkeeper.v1 import types_pb2 as pb

from ..store import namespaces
from ..store.database import Database
from ..writer.calls import Answer, Call, serialized, try_again
from ..writer.writers import Writers
from . import statuses
from .access import Access, Keys, no_key, revoked
from .batch import BatchStream
from .forwarding import Forwarding, moving
from .methods import METHODS, SERVICES, STREAMERS, Method
from .router import Router, interrupt, refusal_for, stopping
from .tls import Tls

End = Callable[[pb.Refusal], None]
Context = grpc.aio.ServicerContext[Any, Any]

_OPTIONS = (
    # Otherwise two servers would share one port in silence.
    ("grpc.so_reuseport", 0),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Thousands of waits may arrive in the same instant, as after a restart.
    ("grpc.server.max_pending_requests", 50_000),
    ("grpc.server.max_pending_requests_hard_limit", 50_000),
)
STREAMS_PER_NAMESPACE = 1_000
_READ_CONNECTIONS = 8
_GRACE_SECONDS = 2.0
_HEALTH_SECONDS = 0.5


class CannotListen(Exception):
    pass


class Server:
    def __init__(self, database_url: str, keys: Keys, tls: Tls | None = None) -> None:
        self.writers = Writers(database_url)
        self.writers.on_beat = self._after_beat
        self._reads = Database(database_url, _READ_CONNECTIONS)
        self._forwarding = Forwarding(self.writers, tls)
        self._router, self._keys = Router(self.writers, self._forwarding, self._reads), keys
        self._grpc = grpc.aio.server(options=_OPTIONS)
        self._health = health.aio.HealthServicer()
        # How to end each open stream, and each unary call whose key can be revoked.
        self._open: dict[End, Access] = {}
        # The streaming calls other than Batch, by namespace.
        self._followers: defaultdict[str, set[End]] = defaultdict(set)
        self._reporting: asyncio.Task[None] | None = None

    @property
    def healthy(self) -> bool:
        writers = self.writers
        serves = not writers or any(writer.healthy for writer in writers.values())
        return serves and not (writers.silent or writers.me.stopping)

    def listen(self, address: str, tls: Tls | None = None) -> int:
        """Returns the port."""
        try:
            if tls:
                return self._grpc.add_secure_port(address, tls.server_credentials())
            return self._grpc.add_insecure_port(address)
        except RuntimeError:
            raise CannotListen(
                f"Cannot listen on {address}: is another server there? Stop it, or pass another --listen."
            ) from None

    async def start(self, advertised: str = "") -> None:
        """`advertised` is where other servers reach this one."""
        for service in SERVICES:
            handlers = {method.name: self._handler(method.name) for method in service.methods}
            self._grpc.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service.full_name, handlers)]
            )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._grpc)
        names = [*(service.full_name for service in SERVICES), health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._grpc)
        await self.writers.start(advertised)
        if writer := self.writers.get(namespaces.DEFAULT):
            await writer.loaded.wait()
        self._reporting = asyncio.create_task(self._report_health())
        await self._grpc.start()

    async def stop(self) -> None:
        if self._reporting:
            self._reporting.cancel()
        await self._health.enter_graceful_shutdown()
        # First, so that waits are told to try again and are not taken for callers that have gone.
        await self.writers.stop()
        await self._forwarding.close(stopping())
        # Left alone, open streams would use up the whole grace period.
        for end in list(self._open):
            end(stopping().proto)
        await self._grpc.stop(_GRACE_SECONDS)
        await self._reads.shut()

    async def _after_beat(self, moved: set[str]) -> None:
        await self._forwarding.tidy(moved)
        for namespace in moved:
            for end in list(self._followers.get(namespace, ())):
                end(moving().proto)
        if await self._keys.follow(self.writers):
            for end, access in list(self._open.items()):
                if access.hash and access.hash not in self._keys:
                    end(revoked().proto)

    async def _report_health(self) -> None:
        statuses, reported = health_pb2.HealthCheckResponse, None
        while True:
            healthy = self.healthy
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
        answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()

        def reply(call: Call, answer: Answer) -> None:
            if not answered.done():
                answered.set_result(answer)

        def end(refusal: pb.Refusal) -> None:
            if not answered.done():
                interrupt(started)
                answered.set_result(refusal)

        try:
            access = self._admit(context)
            started = self._router.start(access, method, request, reply)
        except Exception as error:
            await statuses.abort(context, refusal_for(error))
        if access.hash:
            self._open[end] = access
        try:
            answer = await answered
        except asyncio.CancelledError:
            interrupt(started)
            raise
        finally:
            self._open.pop(end, None)
        if isinstance(answer, pb.Refusal):
            await statuses.abort(context, answer)
        return serialized(answer)

    def _admit(self, context: Context) -> Access:
        return self._keys.admit(context.invocation_metadata() or (), self.writers)

    async def _stream(self, method: Method, request: bytes, context: Context) -> None:
        try:
            access = self._admit(context)
            namespace, answers = self._router.stream(access, method, request)
            followers = self._followers[namespace]
            if len(followers) >= STREAMS_PER_NAMESPACE:
                raise try_again(pb.REASON_OVERLOADED, "Too many streams are open in this namespace.")
        except Exception as error:
            await statuses.abort(context, refusal_for(error))
        ended: asyncio.Future[pb.Refusal] = asyncio.get_running_loop().create_future()

        def end(refusal: pb.Refusal) -> None:
            if not ended.done():
                ended.set_result(refusal)

        async def send() -> None:
            async for answer in answers:
                await context.write(serialized(answer))

        sending = asyncio.create_task(send())
        followers.add(end)
        self._open[end] = access
        try:
            either: list[asyncio.Future[Any]] = [sending, ended]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            sending.cancel()
            followers.remove(end)
            del self._open[end]
        if ended.done():
            await statuses.abort(context, ended.result())
        if isinstance(failure := sending.exception(), Exception) and not context.done():
            await statuses.abort(context, refusal_for(failure))

    async def _batch(self, frames: AsyncIterator[bytes], context: Context) -> None:
        try:
            access = self._admit(context)
            if not (access.namespace or access.forwarded):
                raise no_key()
        except Exception as error:
            await statuses.abort(context, refusal_for(error))
        stream = BatchStream(self._router, access, context)
        self._open[stream.end] = access
        try:
            refusal = await stream.serve()
        finally:
            del self._open[stream.end]
        if refusal:
            await statuses.abort(context, refusal)
