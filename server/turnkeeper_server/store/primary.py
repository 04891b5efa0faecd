"""Finding the primary among the hosts of a URL."""

import asyncio
import contextlib
import os
import socket
from typing import Any, NamedTuple

import psycopg
from psycopg.conninfo import conninfo_to_dict

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

# A dead peer must show up as an error. The URL's own values win.
_DEFAULTS = {
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
# Once one primary has answered, how long another has to show that it was promoted later.
_RIVAL_SECONDS = 0.5

_IDENTITY = """
select case when pg_is_in_recovery() then '' else left(pg_walfile_name(pg_current_wal_lsn()), 8) end,
    pg_postmaster_start_time()::text, pg_backend_pid()"""
# A plan that was made while a table was small would go on scanning it. Compiling is off because Postgres
# takes a scan that it cannot avoid for a very costly one.
_FOR_KEPT_PLANS = "set enable_seqscan = off; set jit = off"


def parameters(url: str, name: str = "turnkeeper") -> dict[str, Any]:
    given = conninfo_to_dict(url)
    several = {"target_session_attrs": "read-write"} if len(_hosts(given)) > 1 else {}
    return _DEFAULTS | {"application_name": name} | several | given | {"client_encoding": "UTF8"}


def _hosts(given: dict[str, Any]) -> list[dict[str, str]]:
    lists = {name: str(given[name]).split(",") for name in ("host", "hostaddr", "port") if name in given}
    count = max(map(len, lists.values()), default=1)
    return [{name: each[index % len(each)] for name, each in lists.items()} for index in range(count)]


class Node(NamedTuple):
    """One run of one Postgres. Each promotion begins a higher timeline; a standby has none."""

    timeline: str
    started: str


def sever(connection: Connection) -> None:
    """Fails the statement that is under way. Unlike cancelling it, this cannot cut a commit short."""
    with (
        contextlib.suppress(OSError, psycopg.Error),
        socket.socket(fileno=os.dup(connection.fileno())) as own,
    ):
        own.shutdown(socket.SHUT_RDWR)


class Primary:
    """Asks all hosts at once. libpq asks them in turn, so it would wait for a frozen one each time, and
    would take a former primary that has not heard of its successor.
    """

    def __init__(self, url: str, name: str) -> None:
        self._parameters = parameters(url, name)
        self._hosts = _hosts(self._parameters)
        self._timeline = ""
        self._attempts: set[asyncio.Task[tuple[Connection, Node]]] = set()

    async def connect(self, doubting: bool = False) -> tuple[Connection, Node]:
        """With `doubting`, the last primary is not taken at its word."""
        attempts = [asyncio.create_task(self._attempt(host)) for host in self._hosts]
        self._attempts.update(attempts)
        best, waiting = None, set(attempts)
        try:
            while waiting:
                done, waiting = await asyncio.wait(
                    waiting, timeout=_RIVAL_SECONDS if best else None, return_when=asyncio.FIRST_COMPLETED
                )
                answered = [each for each in attempts if each.done() and not each.exception()]
                best = max(answered, key=lambda each: each.result()[1].timeline, default=None)
                if not done or (best and not doubting and "" < self._timeline <= best.result()[1].timeline):
                    break
            if best is None:
                errors = [error for each in attempts if (error := each.exception())]
                raise max(errors, key=lambda error: isinstance(error, psycopg.errors.ConnectionTimeout))
            attempts.remove(best)
            self._attempts.remove(best)
            self._timeline = best.result()[1].timeline
            return best.result()
        finally:
            for loser in attempts:
                loser.add_done_callback(self._discard)

    def _discard(self, attempt: asyncio.Task[tuple[Connection, Node]]) -> None:
        self._attempts.remove(attempt)
        if not (attempt.cancelled() or attempt.exception()):
            attempt.result()[0].pgconn.finish()

    async def _attempt(self, host: dict[str, Any]) -> tuple[Connection, Node]:
        connection = await psycopg.AsyncConnection.connect(autocommit=True, **self._parameters | host)
        patience = max(2.0, float(self._parameters["connect_timeout"]))
        alarm = asyncio.get_running_loop().call_later(patience, sever, connection)
        try:
            [(timeline, started, pid)] = await (await connection.execute(_IDENTITY)).fetchall()
            # A pooler makes up the process id that it greets a client with. Behind one, the next statement
            # may reach a session in which nothing was set or prepared.
            if pid == connection.info.backend_pid:
                await connection.execute(_FOR_KEPT_PLANS)
            else:
                connection.prepare_threshold = None
        except BaseException:
            await connection.close()
            raise
        finally:
            alarm.cancel()
        return connection, Node(timeline, started)
