"""Connections. Each statement is its own transaction, so a pooler in transaction mode fits between."""

import asyncio
import struct
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.adapt import Dumper
from psycopg.conninfo import conninfo_to_dict
from psycopg.postgres import types
from psycopg.pq import Format

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

# A dead peer must show up as an error. The URL's own values win.
_DEFAULTS = {
    "application_name": "turnkeeper",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}


def parameters(url: str) -> dict[str, Any]:
    return _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}


class Array:
    """A one-dimensional array, packed here because psycopg's general packer is slow."""

    __slots__ = ("packed",)
    element = ""

    def __init__(self, count: int, items: bytes) -> None:
        self.packed = struct.pack("!iiiii", 1, 0, types[self.element].oid, count, 1) + items


class Byteas(Array):
    element = "bytea"

    def __init__(self, items: Sequence[bytes]) -> None:
        parts: list[bytes] = [b""] * (2 * len(items))
        parts[::2] = map(_pack_length, map(len, items))
        parts[1::2] = items
        super().__init__(len(items), b"".join(parts))


class Texts(Byteas):
    element = "text"

    def __init__(self, items: Sequence[str]) -> None:
        super().__init__(list(map(str.encode, items)))


class Bigints(Array):
    element = "int8"

    def __init__(self, items: Sequence[int]) -> None:
        super().__init__(len(items), b"".join([_pack_bigint(8, item) for item in items]))


class Booleans(Array):
    element = "bool"

    def __init__(self, items: Sequence[bool]) -> None:
        super().__init__(len(items), b"".join(map(_BOOLEANS.__getitem__, items)))


_pack_length = struct.Struct("!i").pack
_pack_bigint = struct.Struct("!iq").pack
_BOOLEANS = (b"\0\0\0\1\0", b"\0\0\0\1\1")


def _dumper(array: type[Array]) -> type[Dumper]:
    class Packed(Dumper):
        format = Format.BINARY
        oid = types[array.element].array_oid

        def dump(self, obj: Array) -> bytes:
            return obj.packed

    return Packed


for _array in (Byteas, Texts, Bigints, Booleans):
    psycopg.adapters.register_dumper(_array, _dumper(_array))


class Database:
    """Up to `size` connections, made on demand. After an outage the next statement connects at once."""

    def __init__(self, url: str, size: int) -> None:
        self._parameters = parameters(url)
        self._room = asyncio.Semaphore(size)
        self._idle: list[psycopg.AsyncRawCursor[tuple[Any, ...]]] = []

    async def connect(self) -> Connection:
        return await psycopg.AsyncConnection.connect(autocommit=True, **self._parameters)

    async def query(self, sql: str, *values: object, prepare: bool = True) -> list[tuple[Any, ...]]:
        """Runs one statement with `$n` parameters. Without `prepare` it is planned anew for its values."""
        async with self._room:
            cursor = self._idle.pop() if self._idle else psycopg.AsyncRawCursor(await self.connect())
            try:
                await cursor.execute(sql.encode(), values, prepare=prepare, binary=True)
                found = await cursor.fetchall() if cursor.rownumber is not None else []
            except BaseException as error:
                await cursor.connection.close()
                if isinstance(error, psycopg.OperationalError):
                    await self.close()
                raise
            self._idle.append(cursor)
            return found

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().connection.close()
