"""Events as stored bytes: a MessagePack array of events, each an array that starts with its kind's number."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

import msgspec

from . import kinds as ev

_NUMBERS = {kind.__struct_config__.tag for kind in ev.KINDS}

encode: Callable[[Sequence[ev.Event] | ev.Work], bytes] = msgspec.msgpack.Encoder().encode
decode_work = msgspec.msgpack.Decoder(ev.Work).decode
_decode_events = msgspec.msgpack.Decoder(list[reduce(or_, ev.KINDS)]).decode  # type: ignore[misc]


class UnknownEvent(Exception):
    def __init__(self, position: int) -> None:
        super().__init__(f"Event {position} is of a kind that needs a later Turnkeeper.")


class _Start(msgspec.Struct, array_like=True):
    kind: int
    position: int


def decode(data: bytes) -> list[ev.Event]:
    try:
        events: list[ev.Event] = _decode_events(data)
    except msgspec.ValidationError:
        for start in msgspec.msgpack.decode(data, type=list[_Start]):
            if start.kind not in _NUMBERS:
                raise UnknownEvent(start.position) from None
        raise
    return events
