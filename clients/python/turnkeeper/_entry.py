"""Enter: a turn that the caller takes itself, under a lease of its own."""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from turnkeeper import _tracing
from turnkeeper._errors import NotEntered, Refused, Stopped
from turnkeeper._lease import new_lease_id, process_name
from turnkeeper._results import Receipt
from turnkeeper._shift import Shift
from turnkeeper.v1 import keeper_pb2

if TYPE_CHECKING:
    from turnkeeper._caller import Caller
    from turnkeeper._run import Run


class Entry:
    """Made by `enter`. Leaving the block completes the run, unless `run.complete` or `run.fail` has."""

    def __init__(self, caller: Caller, request: keeper_pb2.EnterRequest, interrupt: bool) -> None:
        self._caller = caller
        self._line = caller._line
        self._request = request
        self._interrupt = interrupt
        request.lease.id, request.lease.worker = new_lease_id(), process_name()

    async def __aenter__(self) -> Run:
        self._shift = shift = Shift(self._line, self._request.lease, begin=None)
        try:
            answer = await self._queue()
            self.receipt = Receipt(answer.receipt)
            if not answer.HasField("run"):
                await self._line.fetch_bodies(answer.receipt)
                raise NotEntered(self.receipt)
            self._run = run = shift.take(answer.run)
            # The grant may have been long on its way. A renewal that lists it proves that it is still live.
            await shift.open(polls=1)
            await self._line.fetch_bodies(answer.run)
            run._check_trusted()
        except BaseException as error:
            shift.runs.clear()
            if self._line.reached and not self._line.closed and not _nothing_queued(error, shift):
                await shift.close("It was withdrawn.")
            raise
        run._executing = True
        if self._interrupt and run._halt is None:
            run._task = asyncio.current_task()
        self._attached = _tracing.attach(run.proto) if self._interrupt else None
        shift.watch_for_slow([run.id])
        return run

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run = self._run
        if self._attached is not None:
            _tracing.detach(self._attached)
        cancelled_by_stop = False
        if run._task is not None and run._stop_reason:
            still_requested = getattr(run._task, "uncancel", int)()  # Python 3.10 does not count them.
            cancelled_by_stop = isinstance(error, asyncio.CancelledError) and not still_requested
        try:
            counted = await self._shift.conclude(run, None, error)
        finally:
            await self._shift.close("It has ended.")
        if counted and getattr(self._caller, "holds", None):
            await self._caller.check()  # A hold that was passed on has come back under a new fence.
        if cancelled_by_stop or (error is None and not counted):
            raise Stopped(
                run._stop_reason or "The run was stopped or lost before it was completed."
            ) from None

    async def _queue(self) -> Any:
        granted = threading.Event()
        threading.Thread(
            target=self._renew_until, args=[granted], name="turnkeeper-lease", daemon=True
        ).start()
        try:
            return await self._caller._call(self._request)
        finally:
            granted.set()

    def _renew_until(self, granted: threading.Event) -> None:
        """Keep the place in the queue. Nothing executes yet, so there is nothing to doubt."""
        request = keeper_pb2.RenewRequest(lease=self._request.lease)
        pause = 0.05
        while not granted.wait(pause) and not self._line.closed:
            with suppress(Refused, RuntimeError, ValueError):
                pause = 0.25  # If this try fails.
                pause = self._line.unary().call_once(request, timeout=10).term_seconds / 3


def _nothing_queued(error: BaseException, shift: Shift) -> bool:
    return isinstance(error, Refused) and not shift.lease.term
