"""The calls that anyone can make: a connection under its key, or a run under its token."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from turnkeeper import _requests, _tracing
from turnkeeper._bodies import encode
from turnkeeper._errors import NotCompleted, Unanswered
from turnkeeper._results import EffectRecord, Outcome, Receipt, dispatch_id
from turnkeeper.v1 import keeper_pb2, types_pb2

if TYPE_CHECKING:
    from collections.abc import Mapping

    from typing_extensions import Unpack

    from turnkeeper._entry import Entry
    from turnkeeper._line import Line
    from turnkeeper._requests import WorkOptions
    from turnkeeper._unary import Halt

_INLINE = types_pb2.REPLY_INLINE
_COMPLETED = types_pb2.DISPATCH_STATE_COMPLETED


class Caller:
    """A body may be text, bytes, a `Body` or any JSON value."""

    __slots__ = ("_halt", "_line", "_token", "_traceparent")
    _line: Line
    _halt: Halt | None
    _token: str
    _traceparent: str

    async def send(self, agent: str, body: object, **options: Unpack[WorkOptions]) -> Receipt:
        """Put a message in a session's inbox. Inside a run, its outcome is joined unless `reply` is given."""
        return await self._submit(self._describe(keeper_pb2.SendRequest(), agent, body, options))

    async def ask(self, agent: str, body: object, **options: Unpack[WorkOptions]) -> Outcome:
        """Send, and wait for the outcome. Raises `NotCompleted`, or `Unanswered` at the `timeout`."""
        request = self._describe(keeper_pb2.SendRequest(), agent, body, options)
        request.work.reply = _INLINE
        if self._token:
            receipt = (await self._submit(request)).proto
        else:  # The hot path, with nothing to acknowledge.
            receipt = (await self._line.call(request)).receipt
        outcome = receipt.outcome
        if outcome.body.ref or outcome.reports:
            await self._line.fetch_bodies(outcome, self._halt)
        if outcome.state == _COMPLETED:
            return Outcome(outcome)
        raise NotCompleted(Outcome(outcome)) if outcome.state else Unanswered(Receipt(receipt))

    async def spawn(self, agent: str, body: object, **options: Unpack[WorkOptions]) -> Receipt:
        """Make a child session and its first dispatch."""
        return await self._submit(self._describe(keeper_pb2.SpawnRequest(), agent, body, options))

    async def resume(self, agent: str, body: object, **options: Unpack[WorkOptions]) -> Receipt:
        """Continue a `session` that exists. Unless `if_busy` is given, unfinished work there refuses it."""
        return await self._submit(self._describe(keeper_pb2.ResumeRequest(), agent, body, options))

    def enter(
        self,
        agent: str,
        body: object = None,
        *,
        child: bool = False,
        lease_seconds: float | None = None,
        interrupt: bool = True,
        **options: Unpack[WorkOptions],
    ) -> Entry:
        """Wait for a turn as `agent`, and take it yourself: `async with keeper.enter(agent) as run`.

        When the run is stopped, the block is cancelled and `Stopped` is raised. With `interrupt=False`
        it is not: watch `run.stopped` or use `run.on_stop`.
        """
        from turnkeeper._entry import Entry

        request = self._describe(keeper_pb2.EnterRequest(child=child), agent, body, options)
        request.lease.term_seconds = lease_seconds or 0
        return Entry(self, request, interrupt)

    async def wait(
        self,
        dispatch: str | Receipt,
        *,
        agent: str = "",
        until: Literal["stored", "delivered", "consumed", "answered"] = "answered",
        timeout: float | None = None,
    ) -> Receipt:
        """Wait until a dispatch, or with `agent` a work key, reaches a stage or the timeout passes."""
        request = keeper_pb2.WaitRequest(
            token=self._token,
            dispatch=dispatch_id(dispatch),
            agent=agent,
            until=_requests.number(keeper_pb2.Stage, until, "until"),
            timeout_seconds=_requests.timeout_seconds(timeout),
        )
        return await self._receive((await self._call(request)).receipt, waited=until == "answered")

    async def cancel(
        self, subject: str | Receipt, *, tree: bool = False, wait: bool = False, dry_run: bool = False
    ) -> keeper_pb2.CancelResponse:
        """Cancel a dispatch, run or session; with `tree`, all that it caused. `wait` outlasts its runs."""
        request = keeper_pb2.CancelRequest(
            token=self._token, id=dispatch_id(subject), tree=tree, wait=wait, dry_run=dry_run
        )
        response: keeper_pb2.CancelResponse = await self._call(request)
        return response

    async def close(
        self, session: str, *, agent: str = "", wait: bool = False, dry_run: bool = False
    ) -> keeper_pb2.CloseSessionResponse:
        """Cancel a session's work and end the session. With `agent`, `session` is a name."""
        request = keeper_pb2.CloseSessionRequest(
            token=self._token, session=session, agent=agent, wait=wait, dry_run=dry_run
        )
        response: keeper_pb2.CloseSessionResponse = await self._call(request)
        return response

    async def resolve(
        self, effect: str, state: Literal["succeeded", "failed"], output: object = None
    ) -> EffectRecord:
        """Say what became of an unknown effect, named by its id or, inside a run, its key."""
        request = keeper_pb2.ResolveEffectRequest(
            token=self._token, effect=effect, state=_requests.number(types_pb2.EffectState, state, "state")
        )
        encode(output, request.output)
        return EffectRecord((await self._call(request)).effect)

    async def check(self, target: str = "", *, take: bool = False) -> keeper_pb2.CheckResponse:
        """Raise unless the token is live and its run holds `target`, or with `take` can take it now."""
        request = keeper_pb2.CheckRequest(token=self._token, target=target, take=take)
        response: keeper_pb2.CheckResponse = await self._call(request)
        self._hold(response.holds)
        return response

    async def note(
        self, what: str, *, target: str = "", labels: Mapping[str, str] | None = None, refused: bool = False
    ) -> None:
        """Log a fact that a gate saw, such as `git.commit`. Labels are traced: keep user content out."""
        await self._call(
            keeper_pb2.NoteRequest(
                token=self._token, what=what, target=target, labels=labels, refused=refused
            )
        )

    async def call(self, request: Any) -> Any:
        """Make the unary RPC that takes this request, filling in an empty `token` and `request_id`."""
        filled = type(request)()
        filled.CopyFrom(request)
        fields = getattr(filled, "call", filled)
        for name, value in ("token", self._token), ("request_id", self._line.request_id()):
            if getattr(fields, name, None) == "":
                setattr(fields, name, value)
        return await self._call(filled)

    def _describe(self, request: Any, agent: str, body: object, options: Mapping[str, Any]) -> Any:
        work, call = request.work, request.call
        work.agent = agent
        encode(body, work.body)
        call.request_id = self._line.request_id()
        if self._token:
            call.token = self._token
        if traceparent := _tracing.current_traceparent() or self._traceparent:
            call.traceparent = traceparent
        if options:
            _requests.apply_options(options, work, call)
        return request

    async def _submit(self, request: Any) -> Receipt:
        return await self._receive((await self._call(request)).receipt, waited=request.work.reply == _INLINE)

    async def _receive(self, receipt: types_pb2.Receipt, waited: bool) -> Receipt:
        outcome = receipt.outcome
        if outcome.body.ref or outcome.reports:
            await self._line.fetch_bodies(outcome, self._halt)
        if self._token:
            self._hold(receipt.holds)
            if waited and outcome.state:
                await self._read_outcome(receipt.dispatch)
        return Receipt(receipt)

    async def _call(self, request: Any) -> Any:
        return await self._line.call(request, self._halt)

    async def _read_outcome(self, dispatch: str) -> None:
        await self._call(keeper_pb2.AcknowledgeRequest(token=self._token, dispatches=[dispatch]))

    def _hold(self, holds: Any) -> None:
        """Learn of targets that the run holds now."""
