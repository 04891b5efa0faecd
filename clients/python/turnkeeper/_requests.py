"""Keyword options, and the protobuf fields that they become."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypedDict

from turnkeeper._results import Receipt, dispatch_id, words
from turnkeeper.v1 import keeper_pb2, types_pb2

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping


class WorkOptions(TypedDict, total=False):
    """The fields of the proto's `Work` and `Call`, which documents each. None means the default."""

    key: str | None
    session: str | None
    fork: bool
    key_ttl_seconds: float | None
    targets: Iterable[str]
    expect: Iterable[str]
    labels: Mapping[str, str]
    after: str | Receipt | None
    if_busy: Literal["queue", "steer", "replace", "refuse"] | None
    reply: Literal["inline", "join", "inbox", "none"] | None
    steer_reply: bool
    max_exchanges: int
    announce_to: str | None
    source_channel: str | None
    source_tool: str | None

    request_id: str | None
    sender: str | None
    as_user: bool
    create_agent: bool
    allow_duplicate: bool
    again: bool
    traceparent: str | None
    timeout: float | None


class PolicyOptions(TypedDict, total=False):
    """The fields of the proto's `Policy`, which documents each. None leaves a field unset."""

    max_live: int | None
    workspace: str | None
    one_session: bool | None
    attempts: int | None
    backoff_seconds: float | None
    lease_seconds: float | None
    run_timeout_seconds: float | None
    silence_seconds: float | None
    effect_timeout_seconds: float | None
    key_ttl_seconds: float | None
    max_hops: int | None
    max_depth: int | None
    max_per_root: int | None


_WORK_ENUMS = {"if_busy": types_pb2.IfBusy, "reply": types_pb2.Reply}
_WORK_SCALARS = set(types_pb2.Work.DESCRIPTOR.fields_by_name) - {"targets", "expect", "labels", "after"}
_WORK_SCALARS -= _WORK_ENUMS.keys()
_CALL_SCALARS = set(keeper_pb2.Call.DESCRIPTOR.fields_by_name) - {"token"}


def apply_options(options: Mapping[str, Any], work: types_pb2.Work, call: keeper_pb2.Call) -> None:
    for name, value in options.items():
        if value is None and name in WorkOptions.__annotations__:
            continue
        if name in _WORK_SCALARS:
            setattr(work, name, value)
        elif name in _CALL_SCALARS:
            setattr(call, name, value)
        elif name in _WORK_ENUMS:
            setattr(work, name, number(_WORK_ENUMS[name], value, name))
        elif name in ("targets", "expect"):
            getattr(work, name).extend([value] if isinstance(value, str) else value)
        elif name == "labels":
            work.labels.update(value)
        elif name == "after":
            work.after = dispatch_id(value)
        elif name == "timeout":
            call.timeout_seconds = timeout_seconds(value)
        else:
            raise TypeError(
                f"There is no option {name!r}. Choose from {', '.join(WorkOptions.__annotations__)}."
            )


def number(enum: Any, word: str, option: str) -> int:
    """The number that a protobuf enum has for a lower-case word."""
    numbers = {known: value for value, known in words(enum).items() if known}
    if word not in numbers:
        raise ValueError(f"{option} must be one of {', '.join(numbers)}, not {word!r}.")
    return numbers[word]


def timeout_seconds(timeout: float | None) -> float:
    """In Python a timeout of 0 means "do not wait", but on the wire it means "without end"."""
    return 0.0 if timeout is None or timeout == float("inf") else max(timeout, 1e-6)


def policy(options: Mapping[str, Any]) -> types_pb2.Policy:
    fields = types_pb2.Policy.DESCRIPTOR.fields_by_name
    if unknown := options.keys() - set(fields):
        raise TypeError(f"A policy has no {min(unknown)!r}. Choose from {', '.join(fields)}.")
    return types_pb2.Policy(**options)
