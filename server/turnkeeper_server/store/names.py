"""The index of names: for each block of events, the text in which to look before reading those events.

Searching it is a scan. An index of words would find no part of one, and would cost the writer's
database more for each name than this does for a block.
"""

from .arrays import bigints
from .database import Database

_REACHED = """coalesce((
    select last from turnkeeper.names where namespace = n.id and not ids
    and exists (select from turnkeeper.names where namespace = n.id and not ids and after = 0)
    order by after desc limit 1
), 0)"""
_PROGRESS = f"select id, {_REACHED}, position from turnkeeper.namespaces n where id = any($1)"
# A block may have been added while the index was being deleted. Starting again leaves no hole before it.
_ADD = """
with strays as (delete from turnkeeper.names where namespace = $1::integer and $2::bigint = 0 and after > 0)
insert into turnkeeper.names (namespace, ids, after, last, text)
values ($1::integer, false, $2::bigint, $3::bigint, $4), ($1::integer, true, $2::bigint, $3::bigint, $5)
on conflict do nothing"""
_AGENTS = """
select key from turnkeeper.projections
where namespace = $1::integer and open and key > 'agent:' and key < 'agent;' order by key limit 1000"""
_SEARCH = """
select after, last, strpos(text, $4) > 0 as whole from turnkeeper.names
where namespace = $1::integer and ids = $2 and after >= $6::bigint and strpos(text, $3) > 0
order by whole desc, after desc limit $5"""


async def progress(database: Database, namespaces: list[int]) -> list[tuple[int, int, int]]:
    """Each namespace's id, the last position that is indexed, and its head."""
    return await database.query(_PROGRESS, bigints(namespaces), prepare=False)


async def add(database: Database, namespace: int, after: int, last: int, names: str, ids: str) -> None:
    await database.query(_ADD, namespace, after, last, names, ids, prepare=False)


async def blocks(
    database: Database, namespace: int, ids: bool, part: str, whole: str, limit: int, start: int
) -> list[tuple[int, int, bool]]:
    """The blocks that hold `part`, as (after, last, holds `whole`): first those that do, then the newest."""
    return await database.query(_SEARCH, namespace, ids, part, whole, limit, start, prepare=False)


async def agents(database: Database, namespace: int) -> list[str]:
    """The first thousand."""
    return [key.removeprefix("agent:") for (key,) in await database.query(_AGENTS, namespace, prepare=False)]
