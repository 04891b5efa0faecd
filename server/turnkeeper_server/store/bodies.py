"""Bodies, stored apart from the log so that they can be erased. Small ones of one commit share a row."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from turnkeeper.v1 import types_pb2 as pb

from ..core.limits import Body
from .arrays import bigints
from .database import Database

_ROW_BYTES = 3_600
_ENTRY_BYTES = 12

encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(dict[int, Body]).decode

_ROWS = """
select b.last, b.data from turnkeeper.bodies b
where namespace = $1::integer and last = any(array(
    select (
        select last from turnkeeper.bodies where namespace = $1::integer and last >= asked
        order by last limit 1
    ) from unnest($2) asked
))"""


def pack(bodies: Mapping[int, Body]) -> Iterator[tuple[int, bytes]]:
    """Rows as (last position, data), from bodies in the order of their positions."""
    row: dict[int, Body] = {}
    size = last = 0
    for position, body in bodies.items():
        length = len(body[1]) + _ENTRY_BYTES
        if row and size + length > _ROW_BYTES:
            yield last, encode(row)
            row, size = {}, 0
        row[position] = body
        size += length
        last = position
    if row:
        yield last, encode(row)


async def rows(database: Database, namespace: int, positions: Iterable[int]) -> dict[int, dict[int, Body]]:
    """The rows that hold these bodies, or held them, by their last position."""
    found = await database.query(_ROWS, namespace, bigints(list(set(positions))), prepare=False)
    return {last: decode(data) for last, data in found}


async def fill(database: Database, namespace: int, wanted: list[pb.Body]) -> None:
    """Gives each body that has only a `ref` its data, or marks it as erased."""
    stored: dict[int, Body] = {}
    for row in (await rows(database, namespace, (body.ref for body in wanted))).values():
        stored.update(row)
    for body in wanted:
        if found := stored.get(body.ref):
            body.Clear()
            body.content_type, body.data = found
        else:
            body.erased = True
