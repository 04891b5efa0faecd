"""What the commands share that serve agents until they are stopped: the proxies and the MCP tools."""

from __future__ import annotations

import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import turnkeeper
from turnkeeper.gates import MissingExtra
from turnkeeper.gates.refusals import PATIENCE_SECONDS

if TYPE_CHECKING:
    import asyncio


@contextmanager
def importing_extras() -> Iterator[None]:
    try:
        yield
    except MissingExtra as missing:
        raise turnkeeper.BadSettings(str(missing)) from None


def run_until_stopped(
    serve: Callable[[turnkeeper.Keeper, asyncio.Event], Awaitable[int | None]], token: str
) -> int:
    """Call `serve` with a connection, and an event that a signal sets. Returns the exit status."""
    import asyncio

    async def main() -> int:
        stop = asyncio.Event()
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        patience = PATIENCE_SECONDS
        async with turnkeeper.connect(token=token, patience=patience, connect_timeout=patience) as keeper:
            return await serve(keeper, stop) or 0

    # Not `asyncio.run`, which would wait for a task that is blocked on stdin.
    return asyncio.new_event_loop().run_until_complete(main())
