"""Calls that are answered later: waits for a dispatch's stages, for an Enter's turn, and for stops."""

from collections.abc import Callable

from google.protobuf.message import Message

from turnkeeper.v1 import admin_pb2
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import credentials, forgetting, limits, lookup, outcomes, subscriptions, views
from .refusals import Refusal, invalid
from .rows import CANCELLED, COMPLETED, PENDING, Dispatch
from .state import State, Ticket
from .timers import Timer

WithReceipt = (
    api.SendResponse
    | api.SpawnResponse
    | api.ResumeResponse
    | api.EnterResponse
    | api.WaitResponse
    | admin_pb2.ReleaseResponse
)


class _Pending:
    """A suspended call. It watches one dispatch, and the run that made it if a run did."""

    __slots__ = ("dispatch", "run", "state", "ticket", "timer")

    def __init__(self, state: State, ticket: Ticket, dispatch: str, run: str, timeout: float) -> None:
        self.state, self.ticket, self.dispatch, self.run = state, ticket, dispatch, run
        self.timer: Timer | None = state.after(timeout, self._time_out) if timeout else None
        ticket.suspended = self
        self._watch(dispatch)
        if run:
            self._watch(run)

    def _watch(self, id: str) -> None:
        self.state.watchers.setdefault(id, {})[self] = None

    def _unwatch(self, id: str) -> None:
        watchers = self.state.watchers[id]
        del watchers[self]
        if not watchers:
            del self.state.watchers[id]

    def _close(self, answer: Message | None) -> None:
        state = self.state
        self.ticket.suspended = None
        state.stirred.pop(self, None)
        self._unwatch(self.dispatch)
        if self.run:
            self._unwatch(self.run)
        if self.timer:
            state.timers.cancel(self.timer)
        if answer is not None:
            state.answers.append((self.ticket, answer))

    def _time_out(self) -> None:
        if self.ticket.suspended is self:
            self.look()
        if self.ticket.suspended is self:
            self.expire()

    def look(self) -> None:
        raise NotImplementedError

    def expire(self) -> None:
        raise NotImplementedError

    def abandon(self) -> None:
        self._close(None)


class Wait(_Pending):
    """Answers with a receipt once a dispatch has reached a stage."""

    __slots__ = ("expired", "fold", "response_type", "until")

    def __init__(
        self,
        state: State,
        ticket: Ticket,
        response_type: type[WithReceipt],
        d: Dispatch,
        run: str,
        until: int,
        timeout: float,
        fold: int = 0,
    ) -> None:
        _Pending.__init__(self, state, ticket, d.id, run, timeout)
        self.response_type, self.until, self.fold, self.expired = response_type, until, fold, False
        if until != api.STAGE_ANSWERED or d.state >= COMPLETED or run:
            state.stirred[self] = None

    def look(self) -> None:
        state, until = self.state, self.until
        d = state.dispatches.row(self.dispatch)
        reader = None
        if self.run and until != api.STAGE_STORED:
            reader = credentials.holder(state, self.run)
            if reader is None:
                self._close(credentials.stale(state, self.run).proto)
                return
            # The run must have its holds back before it goes on, whatever ends its wait.
            if until == api.STAGE_ANSWERED and self.run in state.live.lent:
                return
            if self._fails_as_deadlock(reader):
                return
        elif self.run:
            reader = credentials.holder(state, self.run)
        if d.state >= COMPLETED:
            self._close(self._response(d, reader))
            if not self.run:
                forgetting.handed_over(state, d)
        elif self.expired or (until != api.STAGE_ANSWERED and self._has_reached(d)):
            self._leave(self._response(d, reader))
        elif reader and until != api.STAGE_ANSWERED and not self.timer:
            try:
                subscriptions.block(state, reader, d, for_receipt=True)
            except Refusal as cycle:
                self._leave(cycle.proto)

    def _has_reached(self, d: Dispatch) -> bool:
        if self.until == api.STAGE_STORED:
            return True
        return bool(d.consumed_at if self.until == api.STAGE_CONSUMED else d.delivered_at)

    def _fails_as_deadlock(self, reader: Dispatch) -> bool:
        call = self.state.subscription(reader, self.dispatch)
        if call is None or call.route != ev.ROUTE_DEADLOCK:
            return False
        subscriptions.route(self.state, reader, self.dispatch, ev.ROUTE_READ)
        for other in self._alike():
            other._close(Refusal(pb.REASON_DEADLOCK, call.reason, dispatch=self.dispatch).proto)
        return True

    def _alike(self) -> list["Wait"]:
        """The open calls that share a wait with this one, such as a retry beside the call that it retries."""
        watchers = self.state.watchers.get(self.dispatch, ())
        return [
            w for w in watchers if type(w) is type(self) and w.run == self.run and w.until != api.STAGE_STORED
        ]

    def _response(self, d: Dispatch, reader: Dispatch | None) -> WithReceipt:
        response = self.response_type()
        receipt = response.receipt
        views.open_answer(self.ticket)
        views.receipt(self.state, self.ticket, receipt, d, reader)
        if self.fold:
            receipt.fold = self.fold
        if reader:
            if self.until != api.STAGE_STORED:
                # It had nothing to report while it waited.
                self.state.activity_of(self.run).active_at = self.state.now
            receipt.holds.extend(views.holds(self.state, self.run))
        return response

    def expire(self) -> None:
        self.expired = True
        self.state.stirred[self] = None
        self._stop_blocking()

    def abandon(self) -> None:
        self._leave(None)

    def _leave(self, answer: Message | None) -> None:
        self._close(answer)
        if self.run and self.until != api.STAGE_STORED:
            self._stop_blocking()

    def _stop_blocking(self) -> None:
        """Unblocks the run, unless another of its calls still waits for the outcome."""
        reader = credentials.holder(self.state, self.run)
        call = reader and self.state.live.blocked.of(reader.id).get(self.dispatch)
        if reader is None or not call or (self.until != api.STAGE_ANSWERED and not call.for_receipt):
            return
        if all(other.expired or other.until != api.STAGE_ANSWERED for other in self._alike()):
            subscriptions.detach(self.state, reader, call)
            # A wait for a receipt that is still open blocks it again.
            self.state.stir(self.dispatch)


class Turn(Wait):
    """Answers an Enter when its dispatch starts."""

    __slots__ = ()

    def look(self) -> None:
        d = self.state.dispatches.row(self.dispatch)
        if d.state == PENDING:
            return
        response = self._response(d, None)
        assert isinstance(response, api.EnterResponse)
        if d.run and credentials.holder(self.state, d.run.id):
            views.grant(self.state, self.ticket, response.run, d)
        self._close(response)

    def expire(self) -> None:
        d = self.state.dispatches.row(self.dispatch)
        why = " ".join(blocker.message for blocker in views.blockers(self.state, d)[:2])
        message = f"The turn did not come in time. {why} Try again later, or wait longer."
        self._leave(Refusal(pb.REASON_BUSY, message, dispatch=d.id, session=d.session).proto)

    def _leave(self, answer: Message | None) -> None:
        self._close(answer)
        d = self.state.live.dispatches.get(self.dispatch)
        if d and d.state == PENDING and not self._alike():
            outcomes.finish(self.state, d, CANCELLED, "Its caller withdrew before its turn came.")


class Stops(_Pending):
    """Answers when each of some stopped runs is confirmed or fenced."""

    __slots__ = ("remaining", "respond")

    def __init__(
        self, state: State, ticket: Ticket, stopping: list[str], respond: Callable[[], Message]
    ) -> None:
        super().__init__(state, ticket, stopping[-1], "", 0)
        self.remaining, self.respond = stopping, respond

    def look(self) -> None:
        while self.remaining and self.remaining[-1] not in self.state.live.dispatches:
            self.remaining.pop()
        if not self.remaining:
            self._close(self.respond())
        elif self.remaining[-1] != self.dispatch:
            self._unwatch(self.dispatch)
            self.dispatch = self.remaining[-1]
            self._watch(self.dispatch)


def wait(state: State, ticket: Ticket, request: api.WaitRequest) -> None:
    until = request.until or api.STAGE_ANSWERED
    if until not in api.Stage.values():
        raise invalid("until", "is no stage. Give STORED, DELIVERED, CONSUMED or ANSWERED.")
    timeout = limits.seconds("timeout_seconds", request.timeout_seconds)
    caller, run = credentials.live_run(state, request.token) if request.token else (None, None)
    d = lookup.dispatch(state, request.dispatch, request.agent)
    if caller and until == api.STAGE_ANSWERED:
        subscriptions.block(state, caller, d)
    Wait(state, ticket, api.WaitResponse, d, run.id if run else "", until, timeout)
