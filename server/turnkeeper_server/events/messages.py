"""Events as the protobuf messages that the API and export files carry."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.message import Message

from turnkeeper.v1 import events_pb2

from . import kinds as ev


def to_message(event: ev.Event) -> events_pb2.Event:
    event.fill(message := events_pb2.Event())
    return message


def from_message(message: events_pb2.Event) -> ev.Event:
    event: ev.Event = record_of(getattr(message, message.WhichOneof("kind") or ""))
    event.position, event.at, event.serial = message.position, message.at, message.serial
    event.dispatch = message.dispatch
    if message.HasField("body_size"):
        event.body_size = message.body_size
    return event


def record_of(message: Message) -> Any:
    return getattr(ev, message.DESCRIPTOR.name)(
        **{field.name: _value(value) for field, value in message.ListFields()}
    )


def _value(value: Any) -> object:
    if isinstance(value, (str, int, float, bytes)):
        return value
    if isinstance(value, Message):
        return record_of(value)
    return dict(sorted(value.items())) if isinstance(value, Mapping) else tuple(value)
