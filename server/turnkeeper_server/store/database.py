"""Connections. Each statement is its own transaction, so a pooler in transaction mode fits between."""

import asyncio
import struct
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import psycopg
from psycopg.adapt import Dumper
from psycopg.postgres import types
from psycopg.pq import Format
from psycopg.types import TypeInfo

from .primary import Node, Primary, sever

Cursor = psycopg.AsyncRawCursor[tuple[Any, ...]]

# When a statement has taken this long, the primary may have frozen or been replaced.
_STUCK_SECONDS = 1.0


class Array:
    """A one-dimensional array, packed here because psycopg's general packer is slow."""

    __slots__ = ("packed",)
    element: TypeInfo

    def __init__(self, count: int, parts: Iterable[bytes]) -> None:
        self.packed = b"".join([_pack_header(1, 0, self.element.oid, count, 1), *parts])


class Byteas(Array):
    element = types["bytea"]

    def __init__(self, items: Sequence[bytes]) -> None:
        parts: list[bytes] = [b""] * (2 * len(items))
        parts[::2] = map(_pack_length, map(len, items))
        parts[1::2] = items
        super().__init__(len(items), parts)


class Texts(Byteas):
    element = types["text"]

    def __init__(self, items: Sequence[str]) -> None:
        super().__init__(list(map(str.encode, items)))


class Bigints(Array):
    element = types["int8"]

    def __init__(self, items: Sequence[int]) -> None:
        super().__init__(len(items), [_pack_bigint(8, item) for item in items])


class Booleans(Array):
    element = types["bool"]

    def __init__(self, items: Sequence[bool]) -> None:
        super().__init__(len(items), [_TRUE if item else _FALSE for item in items])


_pack_header = struct.Struct("!iiiii").pack
_pack_length = struct.Struct("!i").pack
_pack_bigint = struct.Struct("!iq").pack
_FALSE, _TRUE = b"\0\0\0\1\0", b"\0\0\0\1\1"


def _dumper(array: type[Array]) -> type[Dumper]:
    class Packed(Dumper):
        format = Format.BINARY
        oid = array.element.array_oid

        def dump(self, obj: Array) -> bytes:
            return obj.packed

    return Packed


for _array in (Byteas, Texts, Bigints, Booleans):
    psycopg.adapters.register_dumper(_array, _dumper(_array))


class Database:
    """Up to `size` connections, made on demand. After an outage the next statement connects at once."""

    def __init__(self, url: str, size: int, name: str = "turnkeeper") -> None:
        """`name` is shown in `pg_stat_activity`."""
        self._primary = Primary(url, name)
        self._room = asyncio.Semaphore(size)
        self._idle: list[Cursor] = []
        self._nodes: dict[Cursor, Node] = {}
        # Those with a statement under way, each with the round of the watch in which that began.
        self._busy: dict[Cursor, int] = {}
        self._round = 0
        self._watch: asyncio.Task[None] | None = None
        self._shut = False

    async def query(self, sql: str, *values: object, prepare: bool = True) -> list[tuple[Any, ...]]:
        """Runs one statement with `$n` parameters. Without `prepare` it is planned anew for its values."""
        async with self._room:
            cursor = self._idle.pop() if self._idle else await self._open()
            self._busy[cursor] = self._round
            try:
                await cursor.execute(sql.encode(), values, prepare=prepare, binary=True)
                found = await cursor.fetchall() if cursor.rownumber is not None else []
                if cursor not in self._nodes:
                    raise psycopg.OperationalError("the standby may not have this commit")
            except BaseException as error:
                self._drop(cursor)
                if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                    self._drop_idle()
                    raise psycopg.OperationalError("this Postgres is a standby, or is read-only") from None
                if isinstance(error, psycopg.OperationalError):
                    self._drop_idle()
                raise
            finally:
                del self._busy[cursor]
            self._idle.append(cursor)
            return found

    async def _open(self) -> Cursor:
        if not self._shut:
            connection, node = await self._primary.connect()
            if not self._shut:
                cursor = psycopg.AsyncRawCursor(connection)
                self._nodes[cursor] = node
                connection.add_notice_handler(partial(self._heed, cursor))
                self._watch = self._watch or asyncio.create_task(self._keep_watch())
                return cursor
            await connection.close()
        raise psycopg.OperationalError("the server is stopping")

    def _heed(self, cursor: Cursor, notice: psycopg.errors.Diagnostic) -> None:
        # When someone cancels a commit's wait for the standby, Postgres warns and then reports success.
        if notice.source_function == "SyncRepWaitForLSN":
            self._nodes.pop(cursor, None)

    async def _keep_watch(self) -> None:
        """A slow statement on the true primary is left alone: giving up would leave its locks held."""
        while True:
            await asyncio.sleep(_STUCK_SECONDS)
            self._round += 1
            if not (stuck := {c: began for c, began in self._busy.items() if began < self._round - 1}):
                continue
            try:
                connection, primary = await self._primary.connect(doubting=True)
                await connection.close()
            except psycopg.errors.ConnectionTimeout:
                primary = None
            except psycopg.Error:
                continue
            for cursor, began in stuck.items():
                if self._busy.get(cursor) == began and self._nodes.get(cursor) != primary:
                    sever(cursor.connection)

    def _drop(self, cursor: Cursor) -> None:
        self._nodes.pop(cursor, None)
        cursor.connection.pgconn.finish()

    def _drop_idle(self) -> None:
        while self._idle:
            self._drop(self._idle.pop())

    async def close(self) -> None:
        self._drop_idle()
        watch, self._watch = self._watch, None
        if watch:
            watch.cancel()

    async def shut(self) -> None:
        """Closes for good, and fails the statements that are under way."""
        self._shut = True
        for cursor in self._busy:
            sever(cursor.connection)
        await self.close()
