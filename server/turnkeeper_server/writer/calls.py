"""Calls on their way to the writer."""

from collections import deque
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from turnkeeper.v1 import types_pb2 as pb

from ..core.machine import Command
from ..core.refusals import Refusal
from ..core.state import Ticket

QUEUED_CALLS = 20_000
QUEUED_BYTES = 256 * 1024 * 1024
_RETRY_SECONDS = 0.2

# A Refusal or a response, which may have been serialized already.
Answer = Message | bytes


def serialized(answer: Answer) -> bytes:
    return answer if isinstance(answer, bytes) else answer.SerializeToString()


class Call(Ticket):
    command: Command
    request: Any
    size: int
    # It is called once.
    reply: Callable[["Call", Answer], None]
    # The API's own.
    id: int = 0
    takes_bytes: bool = False
    gone: bool = False


def try_again(reason: int, problem: str) -> Refusal:
    refusal = Refusal(reason, f"{problem} Try again shortly, with the same request id.")
    refusal.proto.retry_after_seconds = _RETRY_SECONDS
    return refusal


def internal() -> Refusal:
    return Refusal(
        pb.REASON_INTERNAL,
        "The server met a fault of its own and did nothing. Do not retry; its log has the details to report.",
    )


class Backlog:
    """The calls that wait to be decided. It is bounded, except for those that keep runs alive or end them.

    Calls that hint at rows keep their order. They are `fresh` until those rows have been fetched, which
    happens while earlier calls are decided.
    """

    def __init__(self) -> None:
        self.urgent: deque[Call] = deque()
        self.ready: deque[Call] = deque()
        self.fresh: deque[Call] = deque()
        self._bytes = 0

    def add(self, call: Call) -> None:
        command = call.command
        if command.urgent:
            self.urgent.append(call)
            return
        if len(self.ready) + len(self.fresh) >= QUEUED_CALLS or self._bytes >= QUEUED_BYTES:
            raise try_again(pb.REASON_OVERLOADED, "Too many calls are waiting in this namespace.")
        (self.fresh if command.hints else self.ready).append(call)
        self._bytes += call.size

    def make_ready(self, count: int) -> None:
        self.ready.extend(self.fresh.popleft() for _ in range(count))

    def make_fresh(self) -> None:
        """What was fetched for the ready calls is no longer in memory."""
        self.fresh.extendleft(reversed(self.ready))
        self.ready.clear()

    def take(self, count: int, size: int) -> list[Call]:
        """The next calls, up to about this many and this large. Urgent ones leave the others some room."""
        taken: list[Call] = []
        urgent, ready = self.urgent, self.ready
        for _ in range(min(len(urgent), count - count // 4 if ready else count)):
            taken.append(call := urgent.popleft())
            if (size := size - call.size) <= 0:
                return taken
        for _ in range(min(len(ready), count - len(taken))):
            taken.append(call := ready.popleft())
            self._bytes -= call.size
            if (size := size - call.size) <= 0:
                break
        return taken

    def take_all(self) -> list[Call]:
        taken = [*self.urgent, *self.ready, *self.fresh]
        for queue in (self.urgent, self.ready, self.fresh):
            queue.clear()
        self._bytes = 0
        return taken

    def put_back(self, calls: list[Call]) -> None:
        for call in reversed(calls):
            call.suspended = None
            if call.command.urgent:
                self.urgent.appendleft(call)
            else:
                self.ready.appendleft(call)
                self._bytes += call.size
