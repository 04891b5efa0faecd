"""Finding the bodies that are still stored, and removing some."""

from collections.abc import Collection

from ..events import kinds as ev
from ..events import packing
from . import bodies
from .arrays import bigints, byteas
from .database import Database
from .namespaces import DURABLE

# Bodies that share a row are small, but each may have a long content type. A row past this size
# holds one body, at `last`, and need not be read to learn that.
SHARED_DATA = "case when length(data) <= 200000 then data end"
_ROWS_AT_ONCE = 100

_STORED = f"""
select last, {SHARED_DATA} from turnkeeper.bodies
where namespace = $1::integer and last > $2::bigint order by last limit {_ROWS_AT_ONCE}"""
_HOLDING = f"""
select distinct on (b.last) b.last, {SHARED_DATA} from unnest($2) asked cross join lateral (
    select last, data from turnkeeper.bodies where namespace = $1::integer and last >= asked
    order by last limit 1
) b"""
_EVENTS = """
select packed from turnkeeper.events where namespace = $1::integer and last = any(array(
    select (select min(last) from turnkeeper.events where namespace = $1::integer and last >= asked)
    from unnest($2) asked
)) order by last"""
_DELETE = f"""
delete from turnkeeper.bodies where namespace = $1::integer and last = any($2) returning {DURABLE}"""
# Only if the row is still as it was read, or two erasures would each put back what the other removed.
_REWRITE = f"""
update turnkeeper.bodies b set data = given.new from unnest($2, $3, $4) given (last, old, new)
where b.namespace = $1::integer and b.last = given.last and b.data = given.old returning {DURABLE}"""


async def stored_after(database: Database, namespace: int, after: int) -> tuple[list[int], int]:
    """The positions of the next few bodies, and the `after` with which to go on, or 0 at the end."""
    rows = await database.query(_STORED, namespace, after, prepare=False)
    positions = [p for last, shared in rows for p in (bodies.decode(shared) if shared else (last,))]
    return positions, rows[-1][0] if len(rows) == _ROWS_AT_ONCE else 0


async def events_at(database: Database, namespace: int, positions: Collection[int]) -> list[ev.Event]:
    wanted = set(positions)
    rows = await database.query(_EVENTS, namespace, bigints(list(wanted)), prepare=False)
    return [e for (data,) in rows for e in packing.decode(data) if e.position in wanted]


async def stored_among(database: Database, namespace: int, positions: Collection[int]) -> set[int]:
    rows = await database.query(_HOLDING, namespace, bigints(list(positions)), prepare=False)
    held = {p for last, shared in rows for p in (bodies.decode(shared) if shared else (last,))}
    return held.intersection(positions)


async def remove(database: Database, namespace: int, positions: Collection[int]) -> None:
    gone, again = set(positions), True
    while again:
        emptied, thinned = [], []
        for last, shared in await database.query(_HOLDING, namespace, bigints(list(gone)), prepare=False):
            held = bodies.decode(shared) if shared else {last: ("", b"")}
            kept = {position: body for position, body in held.items() if position not in gone}
            if not kept:
                emptied.append(last)
            elif len(kept) < len(held):
                thinned.append((last, shared, bodies.encode(kept)))
        if emptied:
            await database.query(_DELETE, namespace, bigints(emptied), prepare=False)
        if not thinned:
            return
        lasts, olds, news = zip(*thinned, strict=True)
        columns = bigints(lasts), byteas(olds), byteas(news)
        again = len(await database.query(_REWRITE, namespace, *columns, prepare=False)) < len(thinned)
