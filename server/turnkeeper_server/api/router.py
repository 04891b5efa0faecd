"""Takes one serialized call, checks that its caller may make it, and starts it. Both transports use this."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from typing import Any

import psycopg
from google.protobuf.message import DecodeError

from turnkeeper.v1 import types_pb2 as pb

from ..core import machine, tokens
from ..core.refusals import Refusal, invalid, quoted
from ..store.database import Database
from ..store.servers import Server
from ..writer.calls import Answer, Call, internal, try_again
from ..writer.writer import STOPPING, Writer
from ..writer.writers import Writers
from .access import Access, behind, no_key, no_namespace
from .forwarding import Forwarding, Link, moving
from .methods import STREAMERS, Handler, Method
from .scope import Scope

logger = logging.getLogger(__name__)

Reply = Callable[[Call, Answer], None]
# Where a call is under way, so that it can be interrupted.
Started = tuple[Writer | Link, Call] | asyncio.Task[None]

# In each namespace.
READS_AT_ONCE = 1_000
_NO_COMMAND = machine.Command(lambda state, ticket, request: None)


class Router:
    def __init__(self, writers: Writers, forwarding: Forwarding, reads: Database) -> None:
        self.writers, self._forwarding, self._reads = writers, forwarding, reads
        self._tasks: defaultdict[str, set[asyncio.Task[None]]] = defaultdict(set)

    def open(self, access: Access, method: Method, data: bytes) -> tuple[str, Any, bool]:
        """The call's namespace, its request, and whether that has a token. Raises a Refusal."""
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
            return tokens.namespace_of(token) if access.roaming else access.namespace, request, True
        if not access.namespace:
            raise no_key()
        if access.caller.role not in method.roles:
            raise _forbidden(access, method)
        return access.namespace, request, False

    def _elsewhere(self, access: Access, namespace: str, has_token: bool) -> Server:
        """The server that writes a namespace which has no writer here."""
        writers = self.writers
        if writers.me.stopping:
            raise stopping()
        if writers.behind:
            raise behind()
        if namespace not in writers.roll.seats and not access.forwarded:
            raise tokens.bad_token() if has_token or access.caller.token else no_namespace(namespace)
        server = writers.server_of(namespace)
        # A call is forwarded once. Two servers that disagree would pass it to and fro.
        if server is None or server is writers.me or access.forwarded:
            writers.hurry()
            raise moving()
        return server

    def stream(self, access: Access, method: Method, data: bytes) -> tuple[str, AsyncIterator[Answer]]:
        """A streaming call's namespace and its answers."""
        namespace, request, has_token = self.open(access, method, data)
        if writer := self.writers.get(namespace):
            return namespace, STREAMERS[method.name](
                Scope(access, writer, self.writers, self._reads), request
            )
        server = self._elsewhere(access, namespace, has_token)
        return namespace, self._forwarding.stream(server, access, method, data)

    def start(self, access: Access, method: Method, data: bytes, reply: Reply, id: int = 0) -> Started:
        """Raises a Refusal, or sees to it that `reply` is called later."""
        namespace, request, has_token = self.open(access, method, data)
        writer, caller, command = self.writers.get(namespace), access.caller, method.command
        if writer is None:
            link = self._forwarding.link(namespace, self._elsewhere(access, namespace, has_token), access)
            link.submit(call := Call(caller, command or _NO_COMMAND, None, 0, reply, id), method, data)
            return link, call
        if command is None:
            assert method.handler
            tasks = self._tasks[namespace]
            if len(tasks) >= READS_AT_ONCE:
                raise try_again(pb.REASON_OVERLOADED, "Too many reads are under way in this namespace.")
            scope = Scope(access, writer, self.writers, self._reads)
            call = Call(caller, _NO_COMMAND, request, 0, reply, id)
            tasks.add(task := asyncio.create_task(self._handle(method.handler, scope, call)))
            task.add_done_callback(tasks.discard)
            return task
        if command.prepare:
            request = command.prepare(caller, request)
        if caller.token and not has_token:
            # The lease of a run's own Enter outlives that run long enough to learn of its stop.
            check = machine.for_true_bearer if command.urgent else machine.for_live_bearer
            command = command._replace(decide=check(command.decide))
        writer.submit(call := Call(caller, command, request, len(data), reply, id, True))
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


def outlasts_its_carrier(started: Started) -> bool:
    """Whether a call's caller will try again, and would find the call's work undone by an interrupt."""
    return isinstance(started, tuple) and not started[1].command.urgent


def stopping() -> Refusal:
    return try_again(pb.REASON_UNAVAILABLE, STOPPING)


def refusal_for(error: Exception) -> pb.Refusal:
    """An exception's own text never reaches a client."""
    if isinstance(error, Refusal):
        return error.proto
    if isinstance(error, psycopg.OperationalError):
        return behind().proto
    logger.error("A call failed", exc_info=error)
    return internal().proto


def _forbidden(access: Access, method: Method) -> Refusal:
    if not method.roles or (access.caller.token and method.token_of):
        return invalid("token", "is empty. Make this call inside a run, with that run's token.")
    who = "A run's token" if access.caller.token else f"The key {quoted(access.caller.key_name)}"
    roles = " or ".join(sorted(method.roles - {"run"}))
    return Refusal(pb.REASON_FORBIDDEN, f"{who} may not call {method.name}. Use a key with the role {roles}.")
