"""Logs the refusals of a gate that keeps running, also those that it made while the server was away."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable
from typing import TypeVar

from turnkeeper import BadToken, Keeper, Refused, Unavailable
from turnkeeper.gates.refusals import PATIENCE_SECONDS, SILENCE_SECONDS, GateRefused, silence

Result = TypeVar("Result")

log = logging.getLogger("turnkeeper")

_BACKLOG = 10_000


async def answered(call: Awaitable[Result]) -> Result:
    """A call to the server, which a frozen server cannot hold up for long."""
    try:
        return await asyncio.wait_for(call, SILENCE_SECONDS)
    except asyncio.TimeoutError:
        raise silence() from None


class Witness:
    def __init__(self, keeper: Keeper, gate: str) -> None:
        self._keeper, self._what = keeper, f"{gate}.refused"
        self._backlog: asyncio.Queue[tuple[GateRefused, str]] = asyncio.Queue(_BACKLOG)
        self._writing: asyncio.Task[None] | None = None

    def record(self, refusal: GateRefused, token: str = "") -> None:
        if refusal.logged or self._backlog.full():
            return
        self._backlog.put_nowait((refusal, token if refusal.names_a_run else ""))
        self._writing = self._writing or asyncio.create_task(self._write())

    async def close(self) -> None:
        if self._writing:
            await asyncio.wait([asyncio.create_task(self._backlog.join())], timeout=PATIENCE_SECONDS)
            self._writing.cancel()

    async def _write(self) -> None:
        while True:
            await self._note(*await self._backlog.get())
            self._backlog.task_done()

    async def _note(self, refusal: GateRefused, token: str) -> None:
        # The server counts repeats by `what`, so each reason has its own.
        what, target = f"{self._what}.{refusal.reason.lower()}", refusal.target
        while True:
            try:
                caller = self._keeper.adopt(token) if token else self._keeper
                return await answered(caller.note(what, target=target, refused=True))
            except Unavailable:
                await asyncio.sleep(0.2)
            except Refused as error:
                # What the caller sent may be no token, or no name. The refusal is logged without it.
                if token and isinstance(error, BadToken):
                    token = ""
                elif target and error.ids.get("field") == "target":
                    target = ""
                else:
                    return log.warning("A refusal (%s) could not be logged: %s", refusal.reason, error)
