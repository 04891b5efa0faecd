"""Read-only views of what the server answers.

A view copies nothing. Each field of its protobuf message is an attribute, and `proto` is the message itself.
Enums read as lower-case words, such as "completed", and as "" when unspecified.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from turnkeeper._bodies import Body
from turnkeeper.v1 import types_pb2

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

Proto = TypeVar("Proto")


def words(enum: Any) -> dict[int, str]:
    """Each number of a protobuf enum with its word: `DISPATCH_STATE_FAILED` is "failed"."""
    values = getattr(enum, "DESCRIPTOR", enum).values
    prefix = len(values[0].name.removesuffix("UNSPECIFIED"))
    return {value.number: value.name[prefix:].lower() if value.number else "" for value in values}


DISPATCH_STATES = words(types_pb2.DispatchState)
EFFECT_STATES = words(types_pb2.EffectState)
ORIGINS = words(types_pb2.Origin)
_PATHS = words(types_pb2.Path)
_FOLDS = words(types_pb2.Fold)


class _View(Generic[Proto]):
    __slots__ = ("proto",)

    def __init__(self, proto: Proto) -> None:
        self.proto = proto

    if not TYPE_CHECKING:  # Type checkers go by each view's annotations, and so catch misspellings.

        def __getattr__(self, name):
            return getattr(object.__getattribute__(self, "proto"), name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({' '.join(str(self.proto).split())[:300]})"


class HasBody:
    """Shortcuts to `body`."""

    __slots__ = ()

    @property
    def body(self) -> Body:
        raise NotImplementedError

    @property
    def text(self) -> str:
        return self.body.data.decode(errors="replace")

    @property
    def data(self) -> bytes:
        return self.body.data

    def json(self) -> Any:
        return self.body.json()


class Provenance(_View[types_pb2.Provenance]):
    """Who sent a message, and because of what. The server stamps all but the `declared_` fields."""

    __slots__ = ()
    source_agent: str
    source_session: str
    source_run: str
    cause: str
    root: str
    hops: int
    key_name: str
    declared_channel: str
    declared_tool: str

    @property
    def kind(self) -> str:
        """`user`, `inter_session`, `reply`, `child_result`, `announce` or `system`."""
        return ORIGINS.get(self.proto.kind, "")


class Message(_View[types_pb2.Message], HasBody):
    """A dispatch as its reader gets it."""

    __slots__ = ()
    dispatch: str
    key: str
    labels: Mapping[str, str]

    @property
    def body(self) -> Body:
        return Body(self.proto.body)

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.proto.provenance)

    @property
    def outcome_state(self) -> str:
        """When the body is another dispatch's outcome: how that ended."""
        return DISPATCH_STATES.get(self.proto.outcome_state, "")


class EffectRecord(_View[types_pb2.Effect]):
    """What the log knows of one outside mutation."""

    __slots__ = ()
    id: str
    key: str
    target: str
    run: str
    agent: str
    begun_at: int
    ended_at: int

    @property
    def state(self) -> str:
        """`intended`, `succeeded`, `failed` or `unknown`."""
        return EFFECT_STATES.get(self.proto.state, "")

    @property
    def output(self) -> Body:
        return Body(self.proto.output)


class Outcome(_View[types_pb2.Outcome], HasBody):
    """How a dispatch ended. Its body is the result, or the error."""

    __slots__ = ()
    dispatch: str
    agent: str
    reason: str
    key: str
    duration_seconds: float
    effect_count: int
    children: Sequence[str]
    child_count: int
    progress_count: int

    @property
    def state(self) -> str:
        """`completed`, `stalled`, `failed` or `cancelled`."""
        return DISPATCH_STATES.get(self.proto.state, "")

    @property
    def body(self) -> Body:
        return Body(self.proto.body)

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.proto.provenance)

    @property
    def reports(self) -> list[Message]:
        return [Message(report) for report in self.proto.reports]

    @property
    def effects(self) -> list[EffectRecord]:
        return [EffectRecord(effect) for effect in self.proto.effects]


class Receipt(_View[types_pb2.Receipt]):
    """What has become of a message so far. A receipt is never an answer: only its `outcome` is."""

    __slots__ = ()
    dispatch: str
    session: str
    agent: str
    stored_at: int
    delivered_at: int
    consumed_at: int
    answered_at: int
    blockers: Sequence[types_pb2.Blocker]
    stops: Sequence[types_pb2.Stop]

    @property
    def state(self) -> str:
        """`pending`, `running`, `waiting`, or the state of its outcome."""
        return DISPATCH_STATES.get(self.proto.state, "")

    @property
    def path(self) -> str:
        """Once delivered: `queued`, `steered` or `requeued`."""
        return _PATHS.get(self.proto.path, "")

    @property
    def fold(self) -> str:
        """If the call was a duplicate, the rule that found it: `request_id`, `content` or `key`."""
        return _FOLDS.get(self.proto.fold, "")

    @property
    def outcome(self) -> Outcome | None:
        return Outcome(self.proto.outcome) if self.proto.HasField("outcome") else None


class History(_View[types_pb2.History]):
    """What earlier runs of a dispatch did."""

    __slots__ = ()

    @property
    def steers(self) -> list[Message]:
        return [Message(message) for message in self.proto.steers]

    @property
    def calls(self) -> list[Receipt]:
        return [Receipt(receipt) for receipt in self.proto.calls]

    @property
    def effects(self) -> list[EffectRecord]:
        return [EffectRecord(effect) for effect in self.proto.effects]


def dispatch_id(subject: str | Receipt | Message | Outcome) -> str:
    return subject if isinstance(subject, str) else subject.dispatch
