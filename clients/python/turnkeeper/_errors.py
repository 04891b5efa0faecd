"""Everything that the SDK raises, and the two exceptions by which user code talks back to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from turnkeeper.v1 import types_pb2

if TYPE_CHECKING:
    from turnkeeper._results import Outcome, Receipt


class TurnkeeperError(Exception):
    """The base of all that the SDK raises."""


class BadSettings(TurnkeeperError, ValueError):
    """An address, a TLS file or a TURNKEEPER_* variable cannot be used."""


class Refused(TurnkeeperError):
    """A call was refused. Each `Reason` of the proto has a subclass of the same name."""

    _classes: ClassVar[dict[int, type[Refused]]] = {}
    _reason: ClassVar[int] = types_pb2.REASON_UNSPECIFIED

    def __init_subclass__(cls, reason: int | None = None) -> None:
        if reason is not None:
            cls._reason = reason
            Refused._classes[reason] = cls

    def __init__(self, message: str, proto: types_pb2.Refusal | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.proto = proto or types_pb2.Refusal(reason=self._reason, message=message)

    @staticmethod
    def parse(serialized: bytes) -> Refused:
        """The exception for a serialized `Refusal`."""
        proto = types_pb2.Refusal.FromString(serialized)
        return Refused._classes.get(proto.reason, Refused)(proto.message, proto)

    @property
    def reason(self) -> str:
        """Such as `STALE_TOKEN`."""
        known = types_pb2.Reason.DESCRIPTOR.values_by_number.get(self.proto.reason)
        return str(known.name).removeprefix("REASON_") if known else "UNSPECIFIED"

    @property
    def ids(self) -> dict[str, str]:
        """The things involved, such as `dispatch`, `target` and `holder`."""
        return dict(self.proto.ids)

    @property
    def outcome(self) -> Outcome | None:
        """With `KeyUsed`: how the earlier work ended."""
        from turnkeeper._results import Outcome

        return Outcome(self.proto.outcome) if self.proto.HasField("outcome") else None


class Invalid(Refused, reason=types_pb2.REASON_INVALID):
    """A field is missing or malformed."""


class TooLarge(Refused, reason=types_pb2.REASON_TOO_LARGE):
    """A field is past its limit."""


class BadKey(Refused, reason=types_pb2.REASON_BAD_KEY):
    """No key, or not one of this server's."""


class BadToken(Refused, reason=types_pb2.REASON_BAD_TOKEN):
    """Not a token that this namespace gave out."""


class Forbidden(Refused, reason=types_pb2.REASON_FORBIDDEN):
    """This key or token may not do that."""


class UnknownAgent(Refused, reason=types_pb2.REASON_UNKNOWN_AGENT):
    """No agent has that name."""


class NotFound(Refused, reason=types_pb2.REASON_NOT_FOUND):
    """No such dispatch, session, effect, body or namespace."""


class StaleToken(Refused, reason=types_pb2.REASON_STALE_TOKEN):
    """The token's run was stopped or is over."""


class Busy(Refused, reason=types_pb2.REASON_BUSY):
    """The session has unfinished work, or this work could not start now."""


class SessionClosed(Refused, reason=types_pb2.REASON_SESSION_CLOSED):
    """The session has been closed."""


class RequestReused(Refused, reason=types_pb2.REASON_REQUEST_REUSED):
    """This request id was used for another payload."""


class KeyUsed(Refused, reason=types_pb2.REASON_KEY_USED):
    """Other work has completed under this work key. See `outcome`."""


class EffectMismatch(Refused, reason=types_pb2.REASON_EFFECT_MISMATCH):
    """This effect key was used for another action."""


class TargetHeld(Refused, reason=types_pb2.REASON_TARGET_HELD):
    """Another run holds the target, or it is closed behind an open effect."""


class TargetNotHeld(Refused, reason=types_pb2.REASON_TARGET_NOT_HELD):
    """The run does not hold the target."""


class Deadlock(Refused, reason=types_pb2.REASON_DEADLOCK):
    """The wait could never end."""


class OverBudget(Refused, reason=types_pb2.REASON_OVER_BUDGET):
    """Past the spawn depth, or the unfinished work of one root."""


class Full(Refused, reason=types_pb2.REASON_FULL):
    """The inbox or the namespace is full."""


class WrongState(Refused, reason=types_pb2.REASON_WRONG_STATE):
    """The thing is not in a state that allows this."""


class Unavailable(Refused, reason=types_pb2.REASON_UNAVAILABLE):
    """No server answered in time. The call may or may not have been done."""


class Overloaded(Unavailable, reason=types_pb2.REASON_OVERLOADED):
    """Too many calls were waiting at the server. Nothing was done."""


class Internal(Refused, reason=types_pb2.REASON_INTERNAL):
    """A fault in the server."""


class NotCompleted(TurnkeeperError):
    """Work that was asked for ended `failed`, `stalled` or `cancelled`."""

    def __init__(self, outcome: Outcome) -> None:
        why = ": ".join(filter(None, [outcome.reason.rstrip("."), outcome.body.describe()]))
        super().__init__(f"{outcome.dispatch} of {outcome.agent} ended {outcome.state}: {why}")
        self.outcome = outcome


class Unanswered(TurnkeeperError, TimeoutError):
    """`ask` reached its timeout. The work goes on."""

    def __init__(self, receipt: Receipt) -> None:
        why = "".join(f" {blocker.message}" for blocker in receipt.blockers)
        super().__init__(f"{receipt.dispatch} of {receipt.agent} is still {receipt.state}.{why}")
        self.receipt = receipt


class NotEntered(TurnkeeperError):
    """`enter` got no run: it folded into other work, or was cancelled while it queued."""

    def __init__(self, receipt: Receipt) -> None:
        how = f"is a duplicate, by {receipt.fold}, of" if receipt.fold else "did not start:"
        super().__init__(f"This work {how} {receipt.dispatch}, which is {receipt.state}.")
        self.receipt = receipt


class Stopped(TurnkeeperError):
    """The run was told to stop, or its lease is in doubt."""


class EffectUnknown(TurnkeeperError):
    """An earlier try of the effect may have happened. It is not run again until someone resolves it."""

    def __init__(self, message: str, effect: str) -> None:
        super().__init__(message)
        self.effect = effect


class BodyMissing(TurnkeeperError):
    """A body was erased, could not be stored, or has not been fetched."""


class Retry(Exception):
    """Raise this in a handler to have the dispatch tried again, if it has an attempt left."""


class NotDone(Exception):
    """Raise this in an effect's function to say that it surely did not happen, so it may be begun again."""
