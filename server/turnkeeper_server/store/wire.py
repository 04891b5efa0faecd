"""One connection's statements, through psycopg's libpq layer.

A cursor and its wait cost about as much as a small statement does, and a turn has four of those in a row.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from .primary import Connection

Rows = list[tuple[Any, ...]]


class Wire:
    """Runs one statement at a time. After an exception it can only be closed."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self._libpq = connection, connection.pgconn
        self._loop, self._socket = asyncio.get_running_loop(), connection.fileno()
        self._adapter = Transformer(connection)
        self._prepared: dict[tuple[str, tuple[int, ...] | None], bytes] = {}
        self._result: PGresult | None = None
        self._answered: asyncio.Future[PGresult] | None = None
        self._loop.add_reader(self._socket, self.read)

    async def run(self, sql: str, values: Sequence[object], prepare: bool) -> Rows:
        libpq, adapter = self._libpq, self._adapter
        if self._socket < 0:
            raise psycopg.OperationalError("the connection was lost")
        dumped = adapter.dump_sequence(values, [PyFormat.BINARY] * len(values))
        if prepare and self.connection.prepare_threshold is not None:
            name = self._prepared.get((sql, adapter.types))
            if name is None:
                name = self._prepared[sql, adapter.types] = b"turnkeeper_%d" % len(self._prepared)
                libpq.send_prepare(name, sql.encode(), adapter.types)
                await self._answer()
            libpq.send_query_prepared(name, dumped, adapter.formats, Format.BINARY)
        else:
            libpq.send_query_params(sql.encode(), dumped, adapter.types, adapter.formats, Format.BINARY)
        result = await self._answer()
        if not result.ntuples:
            return []
        adapter.set_pgresult(result)
        rows: Rows = adapter.load_rows(0, result.ntuples, tuple)
        adapter.set_pgresult(None)
        return rows

    def _answer(self) -> asyncio.Future[PGresult]:
        if self._libpq.flush():
            self._loop.add_writer(self._socket, self._write)
        self._answered = self._loop.create_future()
        return self._answered

    def _write(self) -> None:
        try:
            if not self._libpq.flush():
                self._loop.remove_writer(self._socket)
        except psycopg.Error as error:
            self._fail(error)

    def read(self) -> None:
        """Takes in what has come. A statement's rows come before its commit, which may still fail."""
        libpq = self._libpq
        try:
            libpq.consume_input()
            while (answered := self._answered) and not libpq.is_busy():
                result = libpq.get_result()
                if result is not None and result.status == ExecStatus.FATAL_ERROR:
                    raise psycopg.errors.error_from_result(result)
                if result is None:
                    assert self._result is not None
                    self._answered = None
                    if not answered.cancelled():
                        answered.set_result(self._result)
                self._result = result
        except psycopg.Error as error:
            self._fail(error)

    def _fail(self, error: psycopg.Error) -> None:
        self._stop_listening()
        if self._answered and not self._answered.done():
            self._answered.set_exception(error)
        self._answered = None

    def _stop_listening(self) -> None:
        if self._socket >= 0:
            self._loop.remove_writer(self._socket)
            self._loop.remove_reader(self._socket)
            self._socket = -1

    def close(self) -> None:
        self._stop_listening()
        self._libpq.finish()
