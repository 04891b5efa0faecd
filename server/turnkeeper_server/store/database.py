"""Connections. Each statement is its own transaction, so a pooler in transaction mode fits between."""

import asyncio
from functools import partial

import psycopg

from .primary import Node, Primary, sever
from .wire import Rows, Wire

# When a statement has taken this long, the primary may have frozen or been replaced.
_STUCK_SECONDS = 1.0


class Database:
    """Up to `size` connections, made on demand. After an outage the next statement connects at once."""

    def __init__(self, url: str, size: int, name: str = "turnkeeper") -> None:
        """`name` is shown in `pg_stat_activity`."""
        self._primary = Primary(url, name)
        self._room = asyncio.Semaphore(size)
        self._idle: list[Wire] = []
        self._nodes: dict[Wire, Node] = {}
        # Those with a statement under way, each with the round of the watch in which that began.
        self._busy: dict[Wire, int] = {}
        self._round = 0
        self._watch: asyncio.Task[None] | None = None
        self._shut = False

    async def query(self, sql: str, *values: object, prepare: bool = True) -> Rows:
        """Runs one statement with `$n` parameters. Without `prepare` it is planned anew for its values."""
        async with self._room:
            wire = self._idle.pop() if self._idle else await self._open()
            self._busy[wire] = self._round
            try:
                found = await wire.run(sql, values, prepare)
                if wire not in self._nodes:
                    raise psycopg.OperationalError("the standby may not have this commit")
            except BaseException as error:
                self._drop(wire)
                if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                    self._drop_idle()
                    raise psycopg.OperationalError("this Postgres is a standby, or is read-only") from None
                if isinstance(error, psycopg.OperationalError):
                    self._drop_idle()
                raise
            finally:
                del self._busy[wire]
            self._idle.append(wire)
            return found

    async def _open(self) -> Wire:
        if not self._shut:
            connection, node = await self._primary.connect()
            if not self._shut:
                wire = Wire(connection)
                self._nodes[wire] = node
                connection.add_notice_handler(partial(self._heed, wire))
                self._watch = self._watch or asyncio.create_task(self._keep_watch())
                return wire
            await connection.close()
        raise psycopg.OperationalError("the server is stopping")

    def _heed(self, wire: Wire, notice: psycopg.errors.Diagnostic) -> None:
        # When someone cancels a commit's wait for the standby, Postgres warns and then reports success.
        if notice.source_function == "SyncRepWaitForLSN":
            self._nodes.pop(wire, None)

    async def _keep_watch(self) -> None:
        """A slow statement on the true primary is left alone: giving up would leave its locks held."""
        while True:
            await asyncio.sleep(_STUCK_SECONDS)
            self._round += 1
            # uvloop reports a socket's error only once, and libpq may have read just the data before it.
            for wire in self._busy:
                wire.read()
            if not (stuck := {wire: began for wire, began in self._busy.items() if began < self._round - 1}):
                continue
            try:
                connection, primary = await self._primary.connect(doubting=True)
                await connection.close()
            except psycopg.errors.ConnectionTimeout:
                primary = None
            except psycopg.Error:
                continue
            for wire, began in stuck.items():
                if self._busy.get(wire) == began and self._nodes.get(wire) != primary:
                    sever(wire.connection)

    def _drop(self, wire: Wire) -> None:
        self._nodes.pop(wire, None)
        wire.close()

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
        for wire in self._busy:
            sever(wire.connection)
        await self.close()
