"""The seam between the SDK's logic and its two ways of waiting.

All logic is written once, as coroutines that wait only through a `Line`. On the Batch line they run in
asyncio. On the sync line every wait blocks its thread instead, so a coroutine ends without ever
suspending, and `finish` runs it with no event loop at all.
"""

from __future__ import annotations

import itertools
import os
import time
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import grpc

from turnkeeper._bodies import left_out
from turnkeeper._errors import Forbidden, Internal, Refused, TooLarge, Unavailable
from turnkeeper.v1 import keeper_pb2

if TYPE_CHECKING:
    import asyncio
    from collections.abc import AsyncGenerator, Callable, Coroutine

    from turnkeeper._endpoint import Endpoint
    from turnkeeper._unary import Halt, UnaryLine

Result = TypeVar("Result")

MAX_REQUEST_BYTES = (4 << 20) - 4096
FOREVER = float("inf")
WATCH_PATH = "/turnkeeper.v1.KeeperService/Watch"

_BROKEN = {grpc.StatusCode[name] for name in ("UNAVAILABLE", "CANCELLED", "DEADLINE_EXCEEDED", "INTERNAL")}
_NEVER_CONNECTED = ("failed to connect", "DNS resolution failed", "errors resolving", "Deadline Exceeded")


def finish(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine that waits only through the sync line."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    coroutine.close()
    raise TypeError("turnkeeper.sync cannot run an async function. Use turnkeeper.connect() for those.")


class _Methods(dict[type, tuple[str, str, Any]]):
    """The name, path and response parser of the unary RPC that takes each type of request."""

    def __missing__(self, request_type: Any) -> tuple[str, str, Any]:
        from google.protobuf.message_factory import GetMessageClass

        request = getattr(request_type, "DESCRIPTOR", None)
        for service in request.file.services_by_name.values() if request else ():
            for method in service.methods:
                if method.input_type is request and method.name not in ("Watch", "Batch"):
                    parse = GetMessageClass(method.output_type).FromString
                    found = self[request_type] = method.name, f"/{service.full_name}/{method.name}", parse
                    return found
        raise TypeError(f"{request_type.__name__} is not the request of a unary RPC.")


METHODS = _Methods()


class Bell(Protocol):
    """A flag that can be waited for."""

    def set(self) -> None: ...
    def clear(self) -> None: ...
    async def wait(self, timeout: float | None = None) -> bool: ...


class Line:
    # The Polls that a worker keeps open. The answers to several unary ones could overtake each other, and
    # reorder a run's steers.
    polls = 1

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.reached = False
        self.closed = False
        self._id_prefix = os.urandom(10).hex()
        self._ids = itertools.count(1 << 32)  # Of one width, so that ids sort by age.

    def request_id(self) -> str:
        return f"{self._id_prefix}{next(self._ids):x}"

    async def call(self, request: Any, halt: Halt | None = None, patience: float | None = None) -> Any:
        """Make a unary call, and repeat it unchanged for as long as it is unavailable and patience lasts."""
        raise NotImplementedError

    def watch(self, request: keeper_pb2.WatchRequest) -> AsyncGenerator[keeper_pb2.WatchResponse, None]:
        """The responses of one Watch stream, until it breaks with a refusal."""
        raise NotImplementedError

    async def sleep(self, seconds: float, halt: Halt | None = None) -> None:
        raise NotImplementedError

    def start(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None] | None:
        """Run it in the background: as a task, which is returned, or in a thread."""
        raise NotImplementedError

    def soon(self, callback: Callable[[], None]) -> None:
        """Call back once the caller has had the chance to make its next call."""
        raise NotImplementedError

    def later(self, seconds: float, callback: Callable[[], None]) -> None:
        raise NotImplementedError

    def hand_over(self, callback: Callable[[], None]) -> None:
        """From any thread: call back where this line's coroutines run."""
        raise NotImplementedError

    def bell(self) -> Bell:
        raise NotImplementedError

    def halt(self) -> Halt | None:
        """What interrupts waits on this line; None where cancelling a task does that."""
        raise NotImplementedError

    def unary(self) -> UnaryLine:
        """A line for renewals, which any thread may use. It has connections of its own."""
        raise NotImplementedError

    async def disconnect(self) -> None:
        raise NotImplementedError

    async def fetch_bodies(self, message: Any, halt: Halt | None = None) -> None:
        """Fill in the bodies that the server left out of `message`."""
        for body in left_out(message):
            try:
                body.CopyFrom((await self.call(keeper_pb2.GetBodyRequest(ref=body.ref), halt)).body)
            except Forbidden:
                return  # A reader's key gets all else, and `Body.data` says what is missing.

    def refusal(self, error: Any, address: str) -> Refused:
        """The exception for a gRPC error."""
        code, details = error.code(), error.details() or ""
        self.reached = self.reached or not any(phrase in details for phrase in _NEVER_CONNECTED)
        for name, value in error.trailing_metadata() or ():
            if name == "grpc-status-details-bin":
                from google.rpc.status_pb2 import Status

                for detail in Status.FromString(value).details:
                    if detail.type_url.endswith("/turnkeeper.v1.Refusal"):
                        return Refused.parse(detail.value)
        if code in _BROKEN or "Stream removed" in details:
            cause = details.rpartition(": ")[2]
            return Unavailable(f"No server answers at {address} ({cause}). {self.endpoint.advice()}")
        return Internal(f"The server at {address} answered {code.name}: {details}")

    def check_open(self) -> None:
        if self.closed:
            raise RuntimeError("This connection to Turnkeeper has been closed.")


class Retries:
    """The pauses between one call's tries."""

    def __init__(self, line: Line, patience: float | None) -> None:
        self._line = line
        self._patience = patience
        self._since = time.monotonic()
        self._failures = 0

    def pause(self, error: Refused) -> float:
        """How long to wait before the next try. Raises `error` once patience is used up."""
        endpoint, patience = self._line.endpoint, self._patience
        self._failures += 1
        if self._failures < len(endpoint.addresses) and patience != 0:
            return error.proto.retry_after_seconds  # Each address gets its turn.
        if patience is None:
            patience = endpoint.patience if self._line.reached else endpoint.connect_timeout
        left = self._since + patience - time.monotonic()
        if left <= 0:
            raise error
        import random

        backoff = min(0.02 * 2 ** min(self._failures, 5), 0.5)
        return min(left, max(error.proto.retry_after_seconds, backoff * random.uniform(0.5, 1)))


def serialized(request: Any) -> bytes:
    payload: bytes = request.SerializeToString()
    if len(payload) > MAX_REQUEST_BYTES:
        raise TooLarge(
            f"This {METHODS[type(request)][0]} request has {len(payload):,} bytes, and the limit is 4 MiB. "
            "Send less in one call."
        )
    return payload
