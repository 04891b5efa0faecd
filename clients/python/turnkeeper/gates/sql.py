"""The SQL gate for psycopg: a transaction that Postgres itself refuses to a run that has been replaced."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from turnkeeper import TurnkeeperError
from turnkeeper.gates import require
from turnkeeper.gates.refusals import GateRefused

require("psycopg", "sql")
import psycopg  # noqa: E402

if TYPE_CHECKING:
    from turnkeeper import Caller, sync

__all__ = ["SCHEMA", "GateRefused", "fenced", "fenced_async"]

SCHEMA = files("turnkeeper.gates").joinpath("fence.sql").read_bytes()
"""The table and its functions: `connection.execute(SCHEMA)`, or put it in a migration."""

_SHOW = "select turnkeeper_fence(%s, %s)"
_REASONS = {"TK001": "STALE_FENCE", "TK002": "NO_FENCE"}


@contextmanager
def fenced(connection: psycopg.Connection[Any], run: sync.Caller, target: str) -> Iterator[None]:
    """Take `target` for the run, and open a transaction that shows its fence. Read and write inside it.

    Raises the server's refusal, such as `StaleToken`, or `GateRefused` if it is Postgres that refuses.
    """
    [hold] = run.check(target, take=True).holds
    try:
        with connection.transaction():
            psycopg.Cursor(connection).execute(_SHOW, (hold.target, hold.fence))
            yield
    except psycopg.DatabaseError as error:
        refusal = _refusal(error, hold.target)
        with suppress(TurnkeeperError):
            run.note(f"sql.refused.{refusal.reason.lower()}", target=hold.target, refused=True)
        raise refusal from error


@asynccontextmanager
async def fenced_async(
    connection: psycopg.AsyncConnection[Any], run: Caller, target: str
) -> AsyncIterator[None]:
    """As `fenced`, for the async SDK."""
    [hold] = (await run.check(target, take=True)).holds
    try:
        async with connection.transaction():
            await psycopg.AsyncCursor(connection).execute(_SHOW, (hold.target, hold.fence))
            yield
    except psycopg.DatabaseError as error:
        refusal = _refusal(error, hold.target)
        with suppress(TurnkeeperError):
            await run.note(f"sql.refused.{refusal.reason.lower()}", target=hold.target, refused=True)
        raise refusal from error


def _refusal(error: psycopg.DatabaseError, target: str) -> GateRefused:
    """Raises `error` again unless the gate caused it."""
    if error.sqlstate not in _REASONS:
        raise error
    message = f"{error.diag.message_primary} {error.diag.message_hint}"
    return GateRefused(_REASONS[error.sqlstate], message, target)
