"""Room on the disk for what a long log would not leave room for in memory."""

import sqlite3
from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

V = TypeVar("V")

_CACHE_KIB = 32_000
_HELD_VALUES = 50_000


def scratch_database(*tables: str) -> sqlite3.Connection:
    """In a temporary file that has no name, so nobody else can open it and no crash leaves it behind."""
    database = sqlite3.connect("", isolation_level=None)
    for statement in ("pragma journal_mode = off", f"pragma cache_size = -{_CACHE_KIB}", "begin", *tables):
        database.execute(statement)
    return database


class Spilled(Generic[V]):
    """A dictionary of values that are replaced, never changed, of which memory holds the latest."""

    def __init__(self, value_type: type[V]) -> None:
        self._decode = msgspec.msgpack.Decoder(value_type).decode
        self._latest: dict[str, V] = {}
        self._older = scratch_database("create table kept (key primary key, value) without rowid")

    def get(self, key: str) -> V | None:
        if key in self._latest:
            return self._latest[key]
        found = self._older.execute("select value from kept where key = ?", [key]).fetchone()
        return self._decode(found[0]) if found else None

    def __setitem__(self, key: str, value: V) -> None:
        self._latest[key] = value
        if len(self._latest) >= _HELD_VALUES:
            rows = zip(self._latest, map(msgspec.msgpack.encode, self._latest.values()), strict=True)
            self._older.executemany("insert or replace into kept values (?, ?)", rows)
            self._latest.clear()


class Positions:
    """A set of positions, at a bit for each."""

    def __init__(self) -> None:
        self._bits = bytearray()

    def add(self, position: int) -> None:
        if position >> 3 >= len(self._bits):
            self._bits += bytes((position >> 3) + 4096 - len(self._bits))
        self._bits[position >> 3] |= 1 << (position & 7)

    def discard(self, position: int) -> None:
        if 0 <= position >> 3 < len(self._bits):
            self._bits[position >> 3] &= ~(1 << (position & 7))

    def __iter__(self) -> Iterator[int]:
        for index, byte in enumerate(self._bits):
            if byte:
                yield from (8 * index + bit for bit in range(8) if byte >> bit & 1)
