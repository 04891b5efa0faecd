"""Events, packed a few to a row. A row for each would cost Postgres more than all the rest of a turn."""

from collections.abc import Callable, Sequence

from ..core import topics
from ..events import kinds as ev
from ..events import packing
from .arrays import texts
from .database import Database

END = 2**62
_ROW_EVENTS = 32
_ROWS_AT_ONCE = 256

# Both find the rows that end in a range of positions.
_ALL = """
select last, packed from turnkeeper.events
where namespace = $1::integer and last > $2::bigint and last < $3::bigint order by last {order} limit $4"""
_FILED = """
select t.last, e.packed from (
    select distinct last from unnest($5) asked cross join lateral (
        select last from turnkeeper.topics
        where namespace = $1::integer and topic = asked and last > $2::bigint and last < $3::bigint
        order by last {order} limit $4
    ) filed order by last {order} limit $4
) t cross join lateral (
    select packed from turnkeeper.events where namespace = $1::integer and last = t.last limit 1
) e order by t.last {order}"""


# A row's last position, its data and its topics.
Row = tuple[int, bytes, set[str]]


def pack(events: Sequence[ev.Event]) -> list[Row]:
    """Consecutive events as rows."""
    rows, of_kind = [], topics.OF_KIND
    for first in range(0, len(events), _ROW_EVENTS):
        row = events[first : first + _ROW_EVENTS]
        filed = set(map(topics.cohort, filter(None, {event.dispatch for event in row})))
        for event in row:
            if type(event) in of_kind:
                filed.update(of_kind[type(event)](event))
        rows.append((row[-1].position, packing.encode(row), filed))
    return rows


async def events(
    database: Database,
    namespace: int,
    limit: int,
    *,
    after: int = 0,
    before: int = END,
    newest_first: bool = False,
    dispatches: Sequence[str] = (),
    topic: str = "",
) -> list[ev.Event]:
    """The first `limit` events between two positions: all, those of some dispatches, or those on a topic."""
    sql, narrowed = _ALL, list[object]()
    wanted: Callable[[ev.Event], bool] | None = None
    if dispatches:
        ids = set(dispatches)
        sql, narrowed, wanted = (
            _FILED,
            [texts(list(set(map(topics.cohort, ids))))],
            lambda e: e.dispatch in ids,
        )
    elif topic:
        sql, narrowed, wanted = _FILED, [texts([topic])], lambda event: topic in topics.of(event)
    sql = sql.format(order="desc" if newest_first else "asc")
    after, before = max(0, min(after, END)), max(0, min(before, END))
    # A row that ends at or past `before` may still begin below it.
    lowest, highest = after, before + _ROW_EVENTS
    found: list[ev.Event] = []
    while len(found) < limit:
        count = min(limit - len(found) + 1, _ROWS_AT_ONCE)
        rows = await database.query(sql, namespace, lowest, highest, count, *narrowed, prepare=False)
        for last, data in rows:
            row = packing.decode(data)
            # Positions have no gaps.
            first = last - len(row) + 1
            row = row[max(0, after + 1 - first) : max(0, before - first)]
            row = [event for event in row if wanted(event)] if wanted else row
            found += reversed(row) if newest_first else row
            lowest, highest = (lowest, last) if newest_first else (last, highest)
            if len(found) >= limit:
                break
        if len(rows) < count:
            break
    return found[:limit]
