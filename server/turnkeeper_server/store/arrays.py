"""Arrays as parameters, packed here because psycopg's general packer is slow."""

import struct
from collections.abc import Sequence

import psycopg
from psycopg.postgres import types
from psycopg.types.string import BytesBinaryDumper

# Its dimensions, whether it has nulls, its element's type, its length and its first index.
_header = struct.Struct("!iiiii").pack
# Each element comes after its size.
_size = struct.Struct("!i").pack
_bigint = struct.Struct("!iq").pack
_FALSE, _TRUE = _size(1) + b"\0", _size(1) + b"\1"


class Array(bytes):
    """One dimension, in Postgres's binary form."""

    element: int


def _kind(element: str) -> type[Array]:
    """psycopg tells a parameter's type by its class."""
    array = type(element, (Array,), {"element": types[element].oid})
    dumper = type(element, (BytesBinaryDumper,), {"oid": types[element].array_oid})
    psycopg.adapters.register_dumper(array, dumper)
    return array


_Byteas, _Texts, _Bigints, _Booleans = map(_kind, ("bytea", "text", "int8", "bool"))


def _of(kind: type[Array], count: int, parts: list[bytes]) -> Array:
    return kind(b"".join([_header(1, 0, kind.element, count, 1), *parts]))


def byteas(items: Sequence[bytes], kind: type[Array] = _Byteas) -> Array:
    parts = [b""] * (2 * len(items))
    parts[::2], parts[1::2] = map(_size, map(len, items)), items
    return _of(kind, len(items), parts)


def texts(items: Sequence[str]) -> Array:
    return byteas(list(map(str.encode, items)), _Texts)


def bigints(items: Sequence[int]) -> Array:
    return _of(_Bigints, len(items), [_bigint(8, item) for item in items])


def booleans(items: Sequence[bool]) -> Array:
    return _of(_Booleans, len(items), [_TRUE if item else _FALSE for item in items])
