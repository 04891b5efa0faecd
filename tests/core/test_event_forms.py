"""An event is the same in memory, in the store and in the API."""

import msgspec
import pytest
from google.protobuf.descriptor import FieldDescriptor

from turnkeeper.v1 import events_pb2
from turnkeeper_server.events import packing
from turnkeeper_server.events.messages import from_message, to_message

KINDS = list(events_pb2.Event.DESCRIPTOR.oneofs_by_name["kind"].fields)


def sample(field, zero):
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {} if zero else {"b": "实例", "a": ""}
    if field.message_type:
        return filled(field.message_type, zero)
    value = {
        FieldDescriptor.TYPE_STRING: field.name,
        FieldDescriptor.TYPE_BYTES: b"\0\xff" + field.name.encode(),
        FieldDescriptor.TYPE_BOOL: True,
        FieldDescriptor.TYPE_DOUBLE: field.number + 0.5,
    }.get(field.type, field.number)
    value = type(value)() if zero else value
    return [value] if field.is_repeated else value


def filled(message, zero):
    """Every field is given, so an optional one that is zero is still present."""
    return {f.name: sample(f, zero) for f in message.fields if f not in KINDS and f.name != "body"}


@pytest.mark.parametrize("zero", [False, True])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_no_field_is_lost_on_the_way_through_the_store(kind, zero):
    message = events_pb2.Event(**filled(events_pb2.Event.DESCRIPTOR, zero), **{kind.name: sample(kind, zero)})
    [stored] = packing.decode(packing.encode([from_message(message)]))
    assert (stored.KIND, to_message(stored)) == (kind.name, message)


def test_an_event_is_stored_as_its_kind_and_then_its_fields_by_number():
    message = events_pb2.Event(position=7, at=8, serial=9, dispatch="d", run_stopped={"reason": "why"})
    stored = msgspec.msgpack.decode(packing.encode([from_message(message)]))
    assert stored == [[22, 7, 8, 9, "d", None, "", "why"]]


def test_an_event_from_before_a_field_was_added_has_its_default():
    [event] = packing.decode(msgspec.msgpack.encode([[22, 7, 8, 9, "d", None, "run"]]))
    assert (event.run, event.reason) == ("run", "")


def test_an_event_of_a_later_kind_is_named_and_never_skipped():
    with pytest.raises(packing.UnknownEvent, match="Event 8 is of a kind that needs a later Turnkeeper"):
        packing.decode(msgspec.msgpack.encode([[19, 7], [999, 8, 0, 0]]))
