"""Carrying a call to the server that writes its namespace, and the answer back."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator
from typing import Any

import grpc

from turnkeeper._frames import BATCH_PATH, CALL_FRAMING_BYTES, Frames
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..core import limits
from ..core.refusals import Refusal
from ..store.servers import Server
from ..writer.calls import Answer, Call, try_again
from ..writer.writer import MOVING
from ..writer.writers import Writers
from . import statuses
from .access import Access, forwarded_metadata
from .addresses import is_loopback
from .methods import Method
from .tls import Tls

_OPTIONS = (
    ("grpc.keepalive_time_ms", 2_000),
    ("grpc.keepalive_timeout_ms", 3_000),
    ("grpc.http2.ping_timeout_ms", 3_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.min_reconnect_backoff_ms", 3_000),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
)
_FAILING = grpc.ChannelConnectivity.TRANSIENT_FAILURE
_UNSENT_FRAMES = 8
_LARGEST_REQUEST_BYTES = 4 * 1024 * 1024 - CALL_FRAMING_BYTES


def moving() -> Refusal:
    return try_again(pb.REASON_UNAVAILABLE, MOVING)


def _unreachable(server: Server, error: grpc.aio.AioRpcError) -> Refusal:
    cause = (error.details() or "").rpartition(": ")[2]
    return try_again(
        pb.REASON_UNAVAILABLE, f"The namespace's writer at {server.address} does not answer ({cause})."
    )


class Link:
    """One caller's calls in one namespace, on a Batch stream of their own.

    So the writer's server knows who calls from the stream alone, and a flood holds up no other caller.
    """

    def __init__(self, writers: Writers, server: Server, rpc: Any) -> None:
        self.open: dict[int, Call] = {}
        self.used = True
        self._writers, self._server, self._rpc = writers, server, rpc
        self._ids = itertools.count(1)
        self._id_of: dict[Call, int] = {}
        self._frames = Frames()
        self._queued = asyncio.Event()
        self._writing = asyncio.create_task(self._write())
        self._reading = asyncio.create_task(self._read())
        self.ended = False

    def submit(self, call: Call, method: Method, request: bytes) -> None:
        if len(request) > _LARGEST_REQUEST_BYTES:
            raise limits.too_large("request", len(request), _LARGEST_REQUEST_BYTES, "bytes", "Send less.")
        if len(self._frames) >= _UNSENT_FRAMES and not call.command.urgent:
            raise try_again(pb.REASON_OVERLOADED, "Too many calls are waiting in this namespace.")
        id = self._id_of[call] = next(self._ids)
        self.open[id], self.used = call, True
        self._put(id, method.name, request)

    def abandon(self, call: Call) -> None:
        call.gone = True
        if id := self._id_of.pop(call, 0):
            del self.open[id]
            self._put(id, "", b"")

    def _put(self, id: int, method: str, request: bytes) -> None:
        self._frames.put(id, method, request)
        self._queued.set()

    async def _write(self) -> None:
        # The reader meets the same error, and reports it.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError, grpc.aio.InternalError):
            while await self._queued.wait():
                while self._frames:
                    await self._rpc.write(self._frames.take())
                self._queued.clear()

    async def _read(self) -> None:
        refusal = moving()
        try:
            while (frame := await self._rpc.read()) is not grpc.aio.EOF:
                for answer in api.BatchResponse.FromString(frame).answers:
                    if call := self.open.pop(answer.id, None):
                        del self._id_of[call]
                        call.reply(call, self._unpacked(answer))
        except grpc.aio.AioRpcError as error:
            refusal = _unreachable(self._server, error)
            self._writers.hurry()
        finally:
            self.end(refusal)

    def _unpacked(self, answer: api.BatchAnswer) -> Answer:
        if not answer.refusal:
            return answer.response
        refusal = pb.Refusal.FromString(answer.refusal)
        if refusal.reason == pb.REASON_UNAVAILABLE:
            self._writers.hurry()
        return refusal

    def end(self, refusal: Refusal) -> None:
        self.ended = True
        self._writing.cancel()
        self._rpc.cancel()
        calls, self.open, self._id_of = self.open, {}, {}
        for call in calls.values():
            call.reply(call, refusal.proto)


class Forwarding:
    def __init__(self, writers: Writers, tls: Tls | None) -> None:
        self._writers, self._tls = writers, tls
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._links: dict[tuple[str, Access], Link] = {}

    def link(self, namespace: str, server: Server, access: Access) -> Link:
        link = self._links.get((namespace, access))
        if link is None or link.ended:
            rpc: Any = self._channel(server).stream_stream(BATCH_PATH)(metadata=self._metadata(access))
            link = self._links[namespace, access] = Link(self._writers, server, rpc)
        return link

    async def stream(
        self, server: Server, access: Access, method: Method, request: bytes
    ) -> AsyncIterator[bytes]:
        begin: Any = self._channel(server).unary_stream(method.path)
        rpc = begin(request, metadata=self._metadata(access))
        try:
            async for answer in rpc:
                yield answer
        except grpc.aio.AioRpcError as error:
            refusal = statuses.refusal_in(error)
            # The caller's key was good here, so a bad one is this server's, which is not yet on their roll.
            if refusal is None or refusal.reason == pb.REASON_BAD_KEY:
                raise _unreachable(server, error) from None
            raise Refusal.of(refusal) from None
        finally:
            rpc.cancel()

    def _metadata(self, access: Access) -> tuple[tuple[str, str | bytes], ...]:
        return forwarded_metadata(self._writers.secret, access)

    def _channel(self, server: Server) -> grpc.aio.Channel:
        if server.id not in self._channels:
            if tls := self._tls:
                named = [("grpc.ssl_target_name_override", tls.name)] if tls.name else []
                channel = grpc.aio.secure_channel(
                    server.address, tls.channel_credentials(), [*_OPTIONS, *named]
                )
            elif is_loopback(server.address):
                channel = grpc.aio.insecure_channel(server.address, _OPTIONS)
            else:
                raise try_again(
                    pb.REASON_UNAVAILABLE,
                    f"The namespace's writer is at {server.address}, and this server needs TLS to reach it.",
                )
            self._channels[server.id] = channel
        return self._channels[server.id]

    async def tidy(self, moved: set[str]) -> None:
        """After a beat. A frozen writer never breaks a link, so one ends when its namespace moves."""
        for (namespace, access), link in list(self._links.items()):
            if namespace in moved or not (link.open or link.used):
                link.end(moving())
            if link.ended:
                del self._links[namespace, access]
            link.used = bool(link.open)
        for id, channel in list(self._channels.items()):
            # A new channel reads the certificate again. The old one may be why this cannot connect.
            if id not in self._writers.roll.others or channel.get_state() == _FAILING:
                del self._channels[id]
                await channel.close()

    async def close(self, refusal: Refusal) -> None:
        while self._links:
            self._links.popitem()[1].end(refusal)
        while self._channels:
            await self._channels.popitem()[1].close()
