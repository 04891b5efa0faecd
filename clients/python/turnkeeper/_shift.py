"""All that happens under one lease: taking orders, tracking the runs, and giving the lease up."""

from __future__ import annotations

import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from turnkeeper._bodies import encode
from turnkeeper._errors import BadToken, Refused, Retry, StaleToken, Stopped
from turnkeeper._lease import Lease, lease_clock
from turnkeeper._line import FOREVER
from turnkeeper._run import Run, log
from turnkeeper.v1 import keeper_pb2, types_pb2

if TYPE_CHECKING:
    import asyncio
    from collections.abc import Callable

    from turnkeeper._line import Line

# A handler that returns sooner needs no Acknowledge: its Complete says as much.
_ACKNOWLEDGE_AFTER_SECONDS = 0.25
_RELEASE_PATIENCE_SECONDS = 2.0


class Shift:
    def __init__(
        self,
        line: Line,
        terms: keeper_pb2.Lease,
        begin: Callable[[Run], None] | None,
        on_lost: Callable[[], None] = lambda: None,
    ) -> None:
        """`begin` is given each new run. Without it, grants are ignored."""
        self.line = line
        self.terms = terms
        self.lease = Lease(line.unary(), self._renewal, self._lease_lost)
        self.refusal: Refused | None = None
        self.runs: dict[str, Run] = {}
        # The sync SDK takes orders on several threads. It is taken once for each answer, not for each run.
        self.lock = threading.RLock()
        self._begin = begin
        self._on_lost = on_lost
        self._over = ""
        self._abandoned: list[str] = []
        # For each Poll and Renew in flight, the runs that have ended since it was sent: its answer may
        # still grant them. The tuple is replaced, never changed, so that `conclude` needs no lock.
        self._in_flight: tuple[set[str], ...] = ()
        self._polls: list[asyncio.Task[None] | None] = []
        self._halt = line.halt()
        self._renewed = line.bell()
        self._run_ended = line.bell()

    async def open(self, polls: int, patience: float | None = None) -> None:
        """Make the lease known to the server, and start to take orders."""
        self.lease.keep(patience)
        try:
            await self._renewed.wait()
            if self.refusal:
                raise self.refusal
        except BaseException:
            self.abandon("Its worker could not start.")
            self.lease.drop()
            raise
        self._polls = [self.line.start(self._poll()) for _ in range(0 if self._over else polls)]

    def take(self, proto: types_pb2.Run) -> Run:
        run = self.runs[proto.id] = Run(self, proto)
        for message in proto.steers[:]:  # Iterating the field itself ends in an exception, which is slow.
            run._offer(message)
        return run

    def watch_for_slow(self, runs: list[str]) -> None:
        """By their ids, so that the timer keeps no finished run and its bodies in memory."""
        self.line.later(_ACKNOWLEDGE_AFTER_SECONDS, partial(self._acknowledge, runs))

    async def conclude(self, run: Run, result: object, error: BaseException | None) -> bool:
        """Tell the server how the user's code ended, and forget the run. Returns whether it counted."""
        run._executing = False
        try:
            if run._ending:
                return True
            if not self.lease.trusted():  # The code may have seen `stopped`, and returned half a result.
                self.abandon("Its lease is in doubt.")
            if run._abandoned:
                self._abandoned.append(run.id)
                await run._settle(FOREVER)
                return False
            if error is None:
                request = keeper_pb2.CompleteRequest(token=run._token)
                try:
                    encode(result, request.body)
                except Exception as unfit:
                    request = run._failure(f"The result cannot be stored. {unfit}", retry=False)
            else:
                request = run._failure(run._stop_reason or error, isinstance(error, Retry))
            try:
                return not (await run._end(request)).late
            except (StaleToken, BadToken):
                return False
            except Refused as refusal:
                return await self._fail_instead(run, refusal)
        finally:
            run_id = run.proto.id
            for ended in self._in_flight:
                ended.add(run_id)
            del self.runs[run_id]
            if self._over:
                self._run_ended.set()

    async def _fail_instead(self, run: Run, refusal: Refused) -> bool:
        try:
            await run._settle(FOREVER)
            await run._end(run._failure(f"The server refused the result. {refusal}", retry=False))
        except Refused:
            # While this lease lasts the server would grant the run again, as if the grant had been lost.
            log.error("Run %s cannot be completed, so its lease is given up: %s", run.id, refusal)
            self._abandoned.append(run.id)
            self.abandon("Its lease was given up.")
        return False

    def abandon(self, reason: str) -> None:
        """Take no more orders, and interrupt every handler."""
        with self.lock:
            if self._over:
                return
            self._over = reason
            for run in list(self.runs.values()):
                run._stop(reason, abandon=True)
        if self._halt:
            self._halt.pull(reason)
        for poll in filter(None, self._polls):
            poll.cancel()
        self._renewed.set()
        self._on_lost()

    async def close(self, reason: str) -> None:
        """Wait, for at most a term, until every run has ended; then release the lease."""
        self.abandon(reason)
        try:
            deadline = lease_clock() + max(self.lease.term, _RELEASE_PATIENCE_SECONDS)
            while True:
                self._run_ended.clear()
                if not self.runs or not await self._run_ended.wait(max(0, deadline - lease_clock())):
                    break
        finally:
            self.lease.drop()
        if self.runs:  # A release would say that nothing is executing, and would lose unsent results.
            log.warning("These runs have not ended, so their lease is left to run out: %s", list(self.runs))
            return
        request = keeper_pb2.RenewRequest(lease=self.terms, runs=self._abandoned, release=True)
        with suppress(Refused):  # Then it runs out by itself.
            await self.line.call(request, None, _RELEASE_PATIENCE_SECONDS)

    async def _poll(self) -> None:
        request = keeper_pb2.PollRequest(lease=keeper_pb2.Lease(id=self.terms.id))
        while not self._over and not self.line.closed:
            ended, orders = self._send_off(), None
            try:
                answer = await self.line.call(request, self._halt, 0)
                orders = None if answer.unknown_lease else answer.orders
            except Refused as refusal:
                log.debug("A poll failed: %s", refusal)
            except Stopped:
                return
            finally:
                self._obey(ended, orders)
            if orders is None:  # The answer may have held a grant, or the server may be a new one.
                self.lease.renew_now()
                await self.line.sleep(0.1)

    def _renewal(self) -> tuple[keeper_pb2.RenewRequest, Callable[[keeper_pb2.Orders | None], None]]:
        ended = self._send_off()
        with self.lock:
            runs = self.runs.copy()
            request = keeper_pb2.RenewRequest(lease=self.terms, runs=[*runs, *self._abandoned])
        request.steers.extend(steer for run in runs.values() for steer in run._open_steers())

        def renewed(orders: keeper_pb2.Orders | None) -> None:
            self._obey(ended, orders)
            if orders is not None:
                self._renewed.set()

        return request, lambda orders: self.line.hand_over(partial(renewed, orders))

    def _lease_lost(self, refusal: Refused | None) -> None:
        self.refusal = refusal
        reason = f"Its lease was refused: {refusal}" if refusal else "Its lease is in doubt."
        with suppress(RuntimeError):  # The event loop is closed, and its handlers are gone with it.
            self.line.hand_over(partial(self.abandon, reason))

    def _send_off(self) -> set[str]:
        ended: set[str] = set()
        with self.lock:
            self._in_flight += (ended,)
        return ended

    def _obey(self, ended: set[str], orders: keeper_pb2.Orders | None) -> None:
        with self.lock:
            if orders is not None:
                if orders.runs and self._begin and not self._over and self.lease.trusted():
                    self._start(orders.runs, ended, self._begin)
                self._pass_on(orders)
            self._in_flight = tuple(other for other in self._in_flight if other is not ended)

    def _start(self, grants: Any, ended: set[str], begin: Callable[[Run], None]) -> None:
        started = []
        for grant in grants:
            run_id = grant.id
            if run_id not in self.runs and run_id not in ended:  # In this order: `conclude` uses the other.
                started.append(run_id)
                begin(self.take(grant))
        self.watch_for_slow(started)

    def _pass_on(self, orders: keeper_pb2.Orders) -> None:
        for stop in orders.stops:
            if run := self.runs.get(stop.run):
                run._stop(stop.reason or "It was told to stop.")
            else:  # The stop may have overtaken its grant.
                for ended in self._in_flight:
                    ended.add(stop.run)
        for steer in orders.steers:
            if run := self.runs.get(steer.run):
                run._offer(steer.message)
        for order in orders.notices:
            if (run := self.runs.get(order.run)) and order.notice not in run.proto.notices:
                run.proto.notices.append(order.notice)

    def _acknowledge(self, runs: list[str]) -> None:
        for run in filter(None, map(self.runs.get, runs)):
            if run._executing and not run._stop_reason and not run._ending:
                run._defer(run.dispatch)
