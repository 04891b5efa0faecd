"""Acting under a run's token: effects, progress, steers and completion."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from turnkeeper import _effects, _requests
from turnkeeper._bodies import Body, encode, encode_error
from turnkeeper._caller import Caller
from turnkeeper._effects import Effect
from turnkeeper._errors import EffectUnknown, NotDone, Refused, Stopped
from turnkeeper._results import (
    DISPATCH_STATES,
    EFFECT_STATES,
    Message,
    dispatch_id,
)
from turnkeeper.v1 import keeper_pb2, types_pb2

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from turnkeeper._line import Line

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
        request = keeper_pb2.BeginEffectRequest()
        request.token, request.key, request.request_id = self._token, key, self._line.request_id()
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
