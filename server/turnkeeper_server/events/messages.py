"""Events as the protobuf messages that the API and export files carry."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.message import Message
from msgspec.structs import astuple

from turnkeeper.v1 import events_pb2

from . import kinds as ev


def fields_of(record: ev.Record) -> dict[str, Any]:
    """The keywords that make its message."""
    fields = zip(record.__struct_fields__, astuple(record), record.__struct_defaults__, strict=True)
    return {
        name: fields_of(value) if isinstance(value, ev.Record) else value
        for name, value, default in fields
        if value is not default
    }


def to_message(event: ev.Event) -> events_pb2.Event:
    detail = fields_of(event)
    common = {name: detail.pop(name, None) for name in ev.Event.__struct_fields__}
    common[event.KIND] = detail
    return events_pb2.Event(**common)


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
