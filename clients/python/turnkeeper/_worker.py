"""A worker: handlers for agents, served under one lease after another."""

from __future__ import annotations

import unicodedata
from typing import TYPE_CHECKING, Any, TypeVar

from turnkeeper import _requests, _tracing
from turnkeeper._errors import Refused, Retry, Stopped
from turnkeeper._lease import new_lease_id, process_name
from turnkeeper._line import FOREVER
from turnkeeper._run import Run, log
from turnkeeper._shift import Shift
from turnkeeper.v1 import keeper_pb2

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from typing_extensions import Unpack

    from turnkeeper._line import Line
    from turnkeeper._requests import PolicyOptions

Handler = TypeVar("Handler", bound="Callable[[Run], Awaitable[object]]")


class Worker:
    """Made by `keeper.worker()`. `await worker.serve()`, or serve in the background with `async with`."""

    def __init__(self, line: Line, capacity: int, lease_seconds: float | None, name: str | None) -> None:
        self._line = line
        self._terms = keeper_pb2.Lease(
            capacity=capacity, term_seconds=lease_seconds or 0, worker=name or process_name()
        )
        self._handlers: dict[str, Callable[[Run], Any]] = {}
        self._shift: Shift | None = None
        self._stopping = False
        self._refusal: Refused | None = None

    def agent(self, name: str, **policy: Unpack[PolicyOptions]) -> Callable[[Handler], Handler]:
        """Declare an agent, with its policy, and make the decorated function its handler.

        What the handler returns is the result. An exception fails the dispatch; `Retry` tries it again.
        """
        offer = keeper_pb2.Offer(agent=name, policy=_requests.policy(policy))

        def register(handler: Handler) -> Handler:
            if _normal(name) in self._handlers:
                raise ValueError(f"This worker already has a handler for {name!r}.")
            self._handlers[_normal(name)] = handler
            self._terms.agents.append(offer)
            if shift := self._shift:
                with shift.lock:
                    shift.terms.agents.append(offer)
                shift.lease.renew_now()
            return handler

        return register

    async def serve(self) -> None:
        """Serve until `stop` is called or this is cancelled."""
        async with self:
            await self.stopped()

    async def stopped(self) -> None:
        """Inside `async with worker`: wait until `stop` is called or the server refuses the worker."""
        await self._done.wait()

    def stop(self) -> None:
        """Interrupt the handlers and release the lease. Any thread may call this."""
        self._stopping = True
        if self._shift:
            self._line.hand_over(self._changed.set)

    async def __aenter__(self) -> Worker:
        if self._shift:
            raise RuntimeError("This worker is already serving.")
        self._changed, self._done = self._line.bell(), self._line.bell()
        self._stopping, self._refusal = False, None
        try:
            await self._new_shift().open(self._line.polls)
        except BaseException:
            self._shift = None
            raise
        self._line.start(self._work_shifts())
        return self

    async def __aexit__(self, *raised: Any) -> None:
        self.stop()
        await self._done.wait()
        self._shift = None
        if self._refusal and raised[0] is None:
            raise self._refusal

    def _new_shift(self) -> Shift:
        terms = keeper_pb2.Lease(id=new_lease_id())
        terms.MergeFrom(self._terms)
        self._shift = Shift(self._line, terms, self._begin, self._changed.set)
        return self._shift

    async def _work_shifts(self) -> None:
        try:
            while shift := self._shift:
                if not self._stopping:
                    await self._changed.wait()
                if not self._stopping and not shift.refusal:
                    log.warning("The lease is in doubt. Its runs are stopped, and a new one is taken.")
                await shift.close("Its worker is shutting down.")
                if shift.refusal:
                    log.error("The worker has stopped, because the server refused it: %s", shift.refusal)
                self._refusal = shift.refusal
                self._changed.clear()
                if self._stopping or shift.refusal:
                    return
                self._line.start(self._reopen(self._new_shift()))
        finally:
            if self._shift:
                self._shift.lease.drop()
            self._done.set()

    async def _reopen(self, shift: Shift) -> None:
        try:
            await shift.open(self._line.polls, FOREVER)
        except Refused:
            return  # `_work_shifts` finds it on the shift.

    def _begin(self, run: Run) -> None:
        run._task = self._line.start(self._execute(run))

    async def _execute(self, run: Run) -> None:
        grant = run.proto
        result = error = None
        attached = _tracing.attach(grant)
        run._executing = True
        try:
            if run._stop_reason:
                raise Stopped(run._stop_reason)
            if grant.message.body.ref or grant.outcomes or grant.HasField("history"):
                await self._line.fetch_bodies(grant, run._halt)
            agent = grant.agent
            result = (self._handlers.get(agent) or self._handlers[_normal(agent)])(run)
            if hasattr(result, "__await__"):
                result = await result
        except GeneratorExit:
            raise
        except BaseException as raised:
            error = raised
            if self._line.closed:
                return
            if not run.stop_reason and not isinstance(raised, Retry):
                log.exception("Run %s of %s failed.", grant.id, grant.agent)
        finally:
            if attached is not None:
                _tracing.detach(attached)
        await run._shift.conclude(run, result, error)
        run._task = None


def _normal(agent: str) -> str:
    return unicodedata.normalize("NFC", agent.strip().casefold())
