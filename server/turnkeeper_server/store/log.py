"""Events, packed a few to a row. A row for each would cost Postgres more than all the rest of a turn."""

from collections.abc import Callable, Iterable, Sequence

from turnkeeper.v1 import events_pb2 as ev

from ..core import topics
from ..core.state import Entry
from .arrays import texts
from .database import Database

END = 2**62
_ROW_EVENTS = 32
_ROWS_AT_ONCE = 256

# Both find the rows that end in a range of positions.
_ALL = """
select last, data from turnkeeper.events
where namespace = $1::integer and last > $2::bigint and last < $3::bigint order by last {order} limit $4"""
_FILED = """
select t.last, e.data from (
    select distinct last from unnest($5) asked cross join lateral (
        select last from turnkeeper.topics
        where namespace = $1::integer and topic = asked and last > $2::bigint and last < $3::bigint
        order by last {order} limit $4
    ) filed order by last {order} limit $4
) t cross join lateral (
    select data from turnkeeper.events where namespace = $1::integer and last = t.last limit 1
) e order by t.last {order}"""


# A row's last position, its data and its topics.
Row = tuple[int, bytes, set[str]]


class Packer:
    """Packs consecutive events into rows as they come."""

    def __init__(self, events: Sequence[Entry] = ()) -> None:
        self.count = 0
        # Of the last event.
        self.position = self.serial = 0
        self._rows: list[Row] = []
        self._row: list[bytes] = []
        self._dispatches: set[str] = set()
        self._filed: set[str] = set()
        self.add(events)

    def add(self, events: Sequence[Entry]) -> None:
        if not events:
            return
        row, dispatches, of_kind = self._row, self._dispatches, topics.OF_KIND
        for kind, dispatch, event in events:
            row.append(event.SerializeToString())
            dispatches.add(dispatch)
            if kind in of_kind:
                self._filed.update(of_kind[kind](event))
            if len(row) == _ROW_EVENTS:
                self._end_row(event.position)
        self.count += len(events)
        self.position, self.serial = event.position, event.serial

    def _end_row(self, last: int) -> None:
        filed = self._filed.union(map(topics.cohort, filter(None, self._dispatches)))
        self._rows.append((last, ev.SerializedEvents(events=self._row).SerializeToString(), filed))
        for part in (self._row, self._dispatches, self._filed):
            part.clear()

    def rows(self) -> list[Row]:
        if self._row:
            self._end_row(self.position)
        return self._rows


def pack(events: Iterable[ev.Event]) -> list[Row]:
    return Packer([(event.WhichOneof("kind") or "", event.dispatch, event) for event in events]).rows()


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
            row = ev.Events.FromString(data).events[:]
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
