"""A run under this process's lease: its steers, its stop, and the reports that it still owes."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from turnkeeper._adopted import AdoptedRun
from turnkeeper._bodies import MAX_BODY_BYTES
from turnkeeper._errors import Refused, Stopped, Unavailable
from turnkeeper._grant import Grant
from turnkeeper._line import FOREVER
from turnkeeper._results import (
    Message,
)
from turnkeeper.v1 import keeper_pb2, types_pb2

if TYPE_CHECKING:
    import asyncio
    from collections.abc import Callable, Sequence

    from turnkeeper._line import Bell
    from turnkeeper._shift import Shift

log = logging.getLogger("turnkeeper")


class Run(AdoptedRun, Grant):
    """One execution of a dispatch, under this process's lease."""

    __slots__ = (
        "_abandoned",
        "_bell",
        "_ending",
        "_executing",
        "_on_stop",
        "_owed",
        "_settling",
        "_shift",
        "_steers",
        "_stop_reason",
        "_task",
        "proto",
    )
    proto: types_pb2.Run

    def __init__(self, shift: Shift, proto: types_pb2.Run) -> None:
        self._line = line = shift.line
        self._token = proto.token
        self._halt = line.halt()
        self._traceparent = ""
        self._shift = shift
        self.proto = proto
        # Effect reports, and the ids of outcomes that were read, until the server is known to have them.
        self._owed: list[keeper_pb2.EffectReport | str] = []
        self._settling = 0
        # Each steered message that was ever offered, so that a repeat is known. Made on first use.
        self._steers: dict[str, _Steer] | None = None
        self._bell: Bell | None = None
        self._task: asyncio.Task[Any] | None = None
        self._on_stop: tuple[Callable[[], object], ...] = ()
        self._stop_reason = ""
        self._executing = self._ending = self._abandoned = False

    @property
    def _leased(self) -> Run:
        return self

    def __repr__(self) -> str:
        return f"Run({self.id!r}, agent={self.agent!r})"

    async def steers(self) -> list[Message]:
        """The messages steered into this run that it has not acknowledged, oldest first."""
        return [await self._show(steer) for steer in list((self._steers or {}).values()) if steer.open]

    async def next_steer(self, timeout: float | None = None) -> Message | None:
        """Wait for a steered message that has not been shown yet. None means that the timeout passed."""
        bell = self._bell = self._bell or self._line.bell()
        while True:
            bell.clear()
            if self._stop_reason:
                raise Stopped(self._stop_reason)
            for steer in list((self._steers or {}).values()):
                if steer.open and not steer.shown:
                    return await self._show(steer)
            if not await bell.wait(timeout):
                return None

    async def sleep(self, seconds: float) -> None:
        """Sleep, but no longer than until the run is stopped."""
        await self._line.sleep(seconds, self._halt)

    async def _show(self, steer: _Steer) -> Message:
        await self._line.fetch_bodies(steer.message, self._halt)
        steer.shown = True
        return Message(steer.message)

    def _offer(self, message: types_pb2.Message) -> None:
        if self._steers is None:
            self._steers = {}
        self._steers.setdefault(message.dispatch, _Steer(message))
        if self._bell:
            self._bell.set()

    def _open_steers(self) -> list[str]:
        return [dispatch for dispatch, steer in list((self._steers or {}).items()) if steer.open]

    def _forget_steers(self, dispatches: Sequence[str]) -> None:
        for dispatch in dispatches:
            if self._steers and dispatch in self._steers:
                self._steers[dispatch].open = False

    def _hold(self, holds: Any) -> None:
        if holds:
            merged = self.holds | {hold.target: hold for hold in holds}
            copy = types_pb2.Run(holds=merged.values())
            del self.proto.holds[:]
            self.proto.holds.extend(copy.holds)

    def _stop(self, reason: str, abandon: bool = False) -> None:
        """Interrupt the user's code. An abandoned run is not completed: the lease's release loses it."""
        if self._stop_reason or self._ending:
            return
        self._abandoned, self._stop_reason = abandon, reason
        if self._halt:
            self._halt.pull(reason)
        if self._task and self._executing:
            self._task.cancel()
        if self._bell:
            self._bell.set()
        for callback in self._on_stop:
            try:
                callback()
            except Exception:
                log.exception("A stop callback of run %s failed.", self.id)

    def _check_trusted(self) -> None:
        if self._stop_reason or not self._shift.lease.trusted():
            raise Stopped(self.stop_reason)

    def _call(self, request: Any) -> Any:
        # Not a coroutine itself, which saves the usual call a layer.
        return self._settle_and_call(request) if self._owed else self._line.call(request, self._halt)

    async def _settle_and_call(self, request: Any) -> Any:
        await self._settle()
        return await self._line.call(request, self._halt)

    async def _read_outcome(self, dispatch: str) -> None:
        self._defer(dispatch)

    def _defer(self, report: keeper_pb2.EffectReport | str) -> bool:
        self._owed.append(report)
        self._line.soon(self._settle_in_background)
        return True

    def _settle_in_background(self) -> None:
        if self._owed and not self._ending and not self._settling and not self._line.closed:
            self._line.start(self._settle_quietly())

    async def _settle_quietly(self) -> None:
        with suppress(Unavailable, Stopped, RuntimeError):  # Still owed, so the next call sends it.
            await self._settle(background=True)

    async def _settle(self, patience: float | None = None, *, background: bool = False) -> None:
        """Send what is owed. Two callers may both send an item: a repeat is harmless."""
        self._settling += 1
        try:
            # Complete carries the rest. Sent after it, an Acknowledge would be logged as a stale token's.
            while (first := self._owed[:1]) and not (background and self._ending):
                item = first[0]
                request: Any
                if isinstance(item, str):
                    request = keeper_pb2.AcknowledgeRequest(token=self._token, dispatches=[item])
                else:
                    request = keeper_pb2.FinishEffectRequest(token=self._token, report=item)
                try:
                    await self._line.call(request, self._halt if self._executing else None, patience)
                except Unavailable:
                    raise
                except Refused as refusal:
                    log.debug("Run %s could not report: %s", self.id, refusal)
                with suppress(ValueError):
                    self._owed.remove(item)
        finally:
            self._settling -= 1

    async def _end(self, request: keeper_pb2.CompleteRequest) -> Any:
        """Complete, with what is owed carried along, and keep trying until the server has it."""
        self._ending = True
        try:
            if owed := self._owed[:]:
                for item in owed:
                    if isinstance(item, str):
                        request.acknowledged.append(item)
                    else:
                        request.effects.append(item)
                if len(owed) > 2 and request.ByteSize() > 3 * MAX_BODY_BYTES:
                    del request.effects[:]
                    await self._settle(FOREVER)
            return await self._line.call(request, None, FOREVER)
        except BaseException:
            self._ending = False
            raise


class _Steer:
    __slots__ = ("message", "open", "shown")

    def __init__(self, message: types_pb2.Message) -> None:
        self.message, self.open, self.shown = message, True, False
