"""What a run knows without asking, for both the async and the sync `Run`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from turnkeeper._bodies import Body
from turnkeeper._results import (
    HasBody,
    History,
    Message,
    Outcome,
    Provenance,
)
from turnkeeper.v1 import types_pb2

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from turnkeeper._run import Run


class Grant(HasBody):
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
