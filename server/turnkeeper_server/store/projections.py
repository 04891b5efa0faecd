"""Reading the stored rows.

Each lookup is a lateral probe of the index, so that no plan can come to scan the table.
"""

from ..core.tables import Tables
from ..events import kinds as ev
from . import log
from .arrays import texts
from .database import Database

# The subquery hides how many keys there are, or Postgres would plan this anew each time.
_EXACT = """
select asked, p.data from unnest((select $2)) asked cross join lateral (
    select data from turnkeeper.projections where namespace = $1::integer and key = asked limit 1
) p"""
_UNDER = """
select p.key, p.data from unnest($2) prefix cross join lateral (
    select key, data from turnkeeper.projections
    where namespace = $1::integer and key >= prefix and key < prefix || '~' order by key offset 0
) p"""
_OPEN = """
select key, data from turnkeeper.projections
where namespace = $1::integer and open and key > $2 and key < $3 order by key limit $4"""
_NEWEST = """
select key from turnkeeper.projections
where namespace = $1::integer and key > $2 and key < $3 order by key desc limit $4"""
_ANY = "select true from turnkeeper.projections where namespace = $1::integer order by key limit 1"

_LOADED_AT_ONCE = 20_000


async def fetch(database: Database, namespace: int, tables: Tables, keys: list[str]) -> None:
    """Brings these cold rows into memory, with their parts and the rows that they refer to."""
    while keys:
        keys = list(dict.fromkeys(keys))
        found = await database.query(_EXACT, namespace, texts(keys))
        keys = tables.install(keys, found + await _parts(database, namespace, tables, found))


async def load_open(database: Database, namespace: int, tables: Tables) -> None:
    """Brings in all that is open. The time follows live work, not history."""
    for prefix in tables.open_prefixes():
        after = prefix
        while found := await database.query(
            _OPEN, namespace, after, _end(prefix), _LOADED_AT_ONCE, prepare=False
        ):
            referred = tables.install((), found + await _parts(database, namespace, tables, found))
            await fetch(database, namespace, tables, referred)
            after = found[-1][0]


async def are_missing(database: Database, namespace: int) -> bool:
    """Whether the log has made rows, and none is stored. All work begins with an agent's policy."""
    if await database.query(_ANY, namespace, prepare=False):
        return False
    return any(isinstance(event, ev.PolicySet) for event in await log.events(database, namespace, 1_000))


async def _parts(
    database: Database, namespace: int, tables: Tables, found: list[tuple[str, bytes]]
) -> list[tuple[str, bytes]]:
    prefixes = tables.part_prefixes(key for key, _ in found) if found else ()
    return await database.query(_UNDER, namespace, texts(prefixes), prepare=False) if prefixes else []


def _end(prefix: str) -> str:
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)


async def unknown_effects(database: Database, namespace: int, after: str, limit: int) -> list[str]:
    found = await database.query(_OPEN, namespace, "effect:" + after, _end("effect:"), limit, prepare=False)
    return [key.removeprefix("effect:") for key, _ in found]


async def sessions(database: Database, namespace: int, before: str, limit: int) -> list[str]:
    """Newest first."""
    end = "session:" + before if before else _end("session:")
    found = await database.query(_NEWEST, namespace, "session:", end, limit, prepare=False)
    return [key.removeprefix("session:") for (key,) in found]
