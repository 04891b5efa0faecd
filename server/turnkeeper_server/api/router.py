"""Takes one serialized call, checks that its caller may make it, and starts it. Both transports use this."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import psycopg
from google.protobuf.message import DecodeError, Message

from turnkeeper.v1 import types_pb2 as pb

from ..core import machine, tokens
from ..core.refusals import Refusal, invalid, quoted
from ..store.database import Database
from ..writer.calls import Call, internal, try_again
from ..writer.writer import Writer
from ..writer.writers import Writers
from .access import Access, no_key, no_namespace
from .methods import Handler, Method
from .scope import Scope

logger = logging.getLogger(__name__)

Reply = Callable[[Call, Message], None]
# Where a call is under way, so that it can be interrupted.
Started = tuple[Writer, Call] | asyncio.Task[None]

_READS_AT_ONCE = 1_000
_NO_COMMAND = machine.Command(lambda state, ticket, request: None)


class Router:
    def __init__(self, writers: Writers, reads: Database) -> None:
        self._writers, self._reads = writers, reads
        self._tasks: set[asyncio.Task[None]] = set()

    def open(self, access: Access, method: Method, data: bytes) -> tuple[Writer, Any, bool]:
        """The call's writer, its request, and whether that has a token. Raises a Refusal."""
        try:
            request = method.parse(data)
        except (DecodeError, UnicodeDecodeError):
            if not access.namespace:
                raise no_key() from None
            raise invalid(
                "request", f"is no {method.name}Request. Check its encoding and its text."
            ) from None
        token = method.token_of(request) if method.token_of else ""
        if token:
            writer = self._writers.get(tokens.namespace_of(token) if access.roaming else access.namespace)
            if writer is None:
                raise tokens.bad_token()
            return writer, request, True
        if not access.namespace:
            raise no_key()
        if access.caller.role not in method.roles:
            raise _forbidden(access, method)
        writer = self._writers.get(access.namespace)
        if writer is None:
            raise tokens.bad_token() if access.caller.token else no_namespace(access.namespace)
        return writer, request, False

    def scope(self, access: Access, writer: Writer) -> Scope:
        return Scope(access, writer, self._writers, self._reads)

    def start(self, access: Access, method: Method, data: bytes, reply: Reply, id: int = 0) -> Started:
        """Raises a Refusal, or sees to it that `reply` is called later."""
        writer, request, has_token = self.open(access, method, data)
        caller, command = access.caller, method.command
        if command is None:
            assert method.handler
            if len(self._tasks) >= _READS_AT_ONCE:
                raise try_again(pb.REASON_OVERLOADED, "Too many reads are under way.")
            call = Call(caller, _NO_COMMAND, request, 0, reply, id)
            task = asyncio.create_task(self._handle(method.handler, self.scope(access, writer), call))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            return task
        if command.prepare:
            request = command.prepare(caller, request)
        if caller.token and not has_token:
            # The lease of a run's own Enter outlives that run long enough to learn of its stop.
            check = machine.for_true_bearer if command.urgent else machine.for_live_bearer
            command = command._replace(decide=check(command.decide))
        writer.submit(call := Call(caller, command, request, len(data), reply, id))
        return writer, call

    @staticmethod
    async def _handle(handler: Handler, scope: Scope, call: Call) -> None:
        try:
            answer = await handler(scope, call.request)
        except Exception as error:
            answer = refusal_for(error)
        call.reply(call, answer)


def interrupt(started: Started) -> None:
    if isinstance(started, tuple):
        started[0].abandon(started[1])
    else:
        started.cancel()


def refusal_for(error: Exception) -> pb.Refusal:
    """An exception's own text never reaches a client."""
    if isinstance(error, Refusal):
        return error.proto
    if isinstance(error, psycopg.OperationalError):
        return try_again(pb.REASON_UNAVAILABLE, "The server has lost its database.").proto
    logger.error("A call failed", exc_info=error)
    return internal().proto


def _forbidden(access: Access, method: Method) -> Refusal:
    if not method.roles or (access.caller.token and method.token_of):
        return invalid("token", "is empty. Make this call inside a run, with that run's token.")
    who = "A run's token" if access.caller.token else f"The key {quoted(access.caller.key_name)}"
    roles = " or ".join(sorted(method.roles - {"run"}))
    return Refusal(pb.REASON_FORBIDDEN, f"{who} may not call {method.name}. Use a key with the role {roles}.")
