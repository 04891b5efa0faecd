"""A run: acting under a token, and, for whoever holds its lease, what the grant said."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from turnkeeper import _effects, _requests
from turnkeeper._bodies import MAX_BODY_BYTES, Body, encode, encode_error
from turnkeeper._caller import Caller
from turnkeeper._effects import Effect
from turnkeeper._errors import EffectUnknown, NotDone, Refused, Stopped, Unavailable
from turnkeeper._line import FOREVER
from turnkeeper._results import (
    DISPATCH_STATES,
    EFFECT_STATES,
    HasBody,
    History,
    Message,
    Outcome,
    Provenance,
    dispatch_id,
)
from turnkeeper.v1 import keeper_pb2, types_pb2

if TYPE_CHECKING:
    import asyncio
    from collections.abc import Callable, Mapping, Sequence

    from turnkeeper._line import Bell, Line
    from turnkeeper._shift import Shift

log = logging.getLogger("turnkeeper")

_PROCEED, _DONE, _IN_FLIGHT = (
    keeper_pb2.VERDICT_PROCEED,
    keeper_pb2.VERDICT_DONE,
    keeper_pb2.VERDICT_IN_FLIGHT,
)
_SUCCEEDED = types_pb2.EFFECT_STATE_SUCCEEDED


class AdoptedRun(Caller):
    """A run whose lease someone else holds. Every call is answered before it returns."""

    __slots__ = ()

    def __init__(self, line: Line, token: str) -> None:
        self._line, self._token, self._halt, self._traceparent = line, token, None, ""

    @property
    def token(self) -> str:
        """The secret that names this run. Hand it to gates and subprocesses, never to a log or a model."""
        return self._token

    async def effect(
        self,
        key: str,
        action: Callable[[], object] | Callable[[Effect], object],
        *,
        target: str = "",
        digest: str | bytes = b"",
        scope: Literal["dispatch", "target"] = "dispatch",
        idempotent: bool = False,
    ) -> Body:
        """Call `action` unless the effect has happened before, and return what it returned then or now.

        If `action` requires an argument, it gets the `Effect`. Any exception from it but `NotDone` leaves the
        effect unknown, and later calls raise `EffectUnknown` until someone resolves it.
        """
        wants_effect = _effects.wants_effect(action)
        pause = 0.02
        while True:
            begun = await self._call(self._intent(key, target, digest, scope, idempotent))
            verdict = begun.verdict
            if verdict == _PROCEED:
                break
            if verdict == _DONE:
                await self._line.fetch_bodies(begun.output, self._halt)
                return Body(begun.output)
            if verdict != _IN_FLIGHT:
                raise EffectUnknown(begun.message, begun.effect)
            await self._line.sleep(pause, self._halt)
            pause = min(pause * 2, 1.0)
        if target:
            self._hold([begun.hold])
        called = False
        try:
            self._check_trusted()
            called = True
            output = action(Effect(begun)) if wants_effect else action()  # type: ignore[call-arg]
            if hasattr(output, "__await__"):
                output = await output
        except BaseException as error:
            surely_not = not called or isinstance(error, NotDone)
            state = types_pb2.EFFECT_STATE_FAILED if surely_not else types_pb2.EFFECT_STATE_UNKNOWN
            report = _effects.report(begun, state, error)
            if not self._defer(report):
                with suppress(Refused):  # The action's own error matters more. Unreported means unknown.
                    await self._finish(report)
            raise
        report = _effects.report(begun, _SUCCEEDED, output)
        if not self._defer(report):
            await self._finish(report)
        return Body(report.output)

    async def begin_effect(
        self,
        key: str,
        *,
        target: str = "",
        digest: str | bytes = b"",
        scope: Literal["dispatch", "target"] = "dispatch",
        idempotent: bool = False,
    ) -> Effect:
        """Log the intent and return the verdict as it is. After `proceed`, call `finish_effect`."""
        begun = await self._call(self._intent(key, target, digest, scope, idempotent))
        await self._line.fetch_bodies(begun.output, self._halt)
        if begun.HasField("hold"):
            self._hold([begun.hold])
        return Effect(begun)

    async def finish_effect(
        self, effect: Effect | str, state: Literal["succeeded", "failed", "unknown"], output: object = None
    ) -> str:
        """Report how an effect ended, and return its state now. A stopped run may still do this."""
        begun = keeper_pb2.BeginEffectResponse(effect=effect) if isinstance(effect, str) else effect.proto
        report = _effects.report(begun, _requests.number(types_pb2.EffectState, state, "state"), output)
        return EFFECT_STATES[await self._finish(report)]

    async def progress(self, text: str = "") -> None:
        """Show that the run is getting somewhere. This is shown live and is not logged."""
        shown = text[:1000].encode(errors="replace").decode()
        await self._call(keeper_pb2.ProgressRequest(token=self._token, text=shown))

    async def acknowledge(self, *messages: Message | str) -> None:
        """Say that steered messages are in the transcript. Any other is queued again when the run ends."""
        dispatches = [dispatch_id(message) for message in messages]
        await self._call(keeper_pb2.AcknowledgeRequest(token=self._token, dispatches=dispatches))
        self._forget_steers(dispatches)

    async def answer(self, message: Message | str, result: object, *, failed: bool = False) -> None:
        """Complete a steered message with a result of its own. The run goes on."""
        request = keeper_pb2.CompleteRequest(token=self._token, dispatch=dispatch_id(message), failed=failed)
        encode(result, request.body)
        await self._call(request)
        self._forget_steers([request.dispatch])

    async def complete(self, result: object = None, *, wake_on_first: bool = False) -> str:
        """End the run with a result, and return the dispatch's state, which may be `waiting`."""
        request = keeper_pb2.CompleteRequest(token=self._token, wake_on_first=wake_on_first)
        encode(result, request.body)
        return self._state(await self._end(request))

    async def fail(self, error: BaseException | str, *, retry: bool = False) -> str:
        """End the run with an error, and return the dispatch's state."""
        return self._state(await self._end(self._failure(error, retry)))

    def _intent(self, key: str, target: str, digest: str | bytes, scope: str, idempotent: bool) -> Any:
        request = keeper_pb2.BeginEffectRequest(
            token=self._token, key=key, request_id=self._line.request_id()
        )
        if target:
            request.target = target
        if digest:
            request.digest = digest.encode() if isinstance(digest, str) else digest
        if idempotent:
            request.idempotent = True
        if scope == "target":
            request.target_scope = True
        elif scope != "dispatch":
            raise ValueError(f"scope must be dispatch or target, not {scope!r}.")
        return request

    async def _finish(self, report: keeper_pb2.EffectReport) -> int:
        request = keeper_pb2.FinishEffectRequest(token=self._token, report=report)
        state: int = (await self._line.call(request)).state
        return state

    def _failure(self, error: BaseException | str, retry: bool) -> keeper_pb2.CompleteRequest:
        request = keeper_pb2.CompleteRequest(token=self._token, failed=True, retry=retry)
        encode_error(error, request.body)
        return request

    @staticmethod
    def _state(response: keeper_pb2.CompleteResponse) -> str:
        if response.late:
            raise Stopped(
                "The run had been stopped or lost. Its result is kept as evidence and changed nothing."
            )
        return DISPATCH_STATES[response.state]

    async def _end(self, request: keeper_pb2.CompleteRequest) -> Any:
        return await self._line.call(request)

    def _defer(self, report: keeper_pb2.EffectReport) -> bool:
        """Take over a report, to send it before the next call. Only the lease's holder lives long enough."""
        return False

    def _check_trusted(self) -> None:
        """Raise if the run is known not to be allowed to act."""

    def _forget_steers(self, dispatches: Sequence[str]) -> None:
        pass


class Grant(HasBody):
    """What a run knows without asking."""

    __slots__ = ()

    @property
    def proto(self) -> types_pb2.Run:
        raise NotImplementedError

    @property
    def _leased(self) -> Run:
        raise NotImplementedError

    @property
    def id(self) -> str:
        return self.proto.id

    @property
    def dispatch(self) -> str:
        return self.proto.message.dispatch

    @property
    def agent(self) -> str:
        return self.proto.agent

    @property
    def session(self) -> str:
        return self.proto.session

    @property
    def attempt(self) -> int:
        """1, then one more for each run that was lost or asked for a retry."""
        return self.proto.attempt

    @property
    def wake(self) -> int:
        """0, then one more for each time that the dispatch has waited and run again."""
        return self.proto.wake

    @property
    def traceparent(self) -> str:
        return self.proto.traceparent

    @property
    def message(self) -> Message:
        """The dispatch to execute. A wake and a later attempt get the same one again."""
        return Message(self.proto.message)

    @property
    def body(self) -> Body:
        return Body(self.proto.message.body)

    @property
    def key(self) -> str:
        return self.proto.message.key

    @property
    def labels(self) -> Mapping[str, str]:
        return self.proto.message.labels

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.proto.message.provenance)

    @property
    def outcomes(self) -> list[Outcome]:
        """The outcomes of joined work that no run has read yet, in the order of the calls."""
        return [Outcome(outcome) for outcome in self.proto.outcomes]

    @property
    def history(self) -> History:
        return History(self.proto.history)

    @property
    def notices(self) -> list[types_pb2.Notice]:
        """Collisions on targets, including those since the run began."""
        return list(self.proto.notices)

    @property
    def holds(self) -> dict[str, types_pb2.Hold]:
        """By target, each with its current `fence`."""
        return {hold.target: hold for hold in self.proto.holds}

    @property
    def prompt(self) -> str:
        """The message with its origin, earlier attempts, outcomes and notices, for a model to read."""
        from turnkeeper.prompts import render

        return render(self.proto)

    @property
    def stopped(self) -> bool:
        """The run was told to stop, or its lease is in doubt. Do nothing further."""
        return bool(self.stop_reason)

    @property
    def stop_reason(self) -> str:
        run = self._leased
        return run._stop_reason or ("" if run._shift.lease.trusted() else "Its lease is in doubt.")

    @property
    def trusted_until(self) -> float:
        """When, on `turnkeeper.lease_clock()`, the run must have stopped unless a renewal is answered."""
        return self._leased._shift.lease.trusted_until

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Call back once when the run is stopped, or now if it is. The callback must not block."""
        run = self._leased
        with run._shift.lock:
            if not run._stop_reason:
                run._on_stop += (callback,)
                return
        callback()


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
            await self._settle()

    async def _settle(self, patience: float | None = None) -> None:
        """Send what is owed. Two callers may both send an item: a repeat is harmless."""
        self._settling += 1
        try:
            while first := self._owed[:1]:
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
