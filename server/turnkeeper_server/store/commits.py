"""The one write: events, bodies, changed rows and the head, in one transaction."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count

from ..core import limits
from ..core.tables import StoredRows
from ..events import kinds as ev
from . import bodies, log
from .arrays import Array, bigints, booleans, byteas, texts
from .database import Database
from .namespaces import DURABLE, REPLICATED

_HEAD = "id = $1::integer and epoch = $2::bigint and position = $3::bigint"
_ADVANCE = f"""
update turnkeeper.namespaces set position = $4::bigint, serial = $5::bigint where {_HEAD}
returning id, {DURABLE} as durable"""
# What a commit may insert: into which table and columns, and what to do about a row that is there.
_INSERTS = {
    "events": ("events", ("last", "packed"), ""),
    "bodies": ("bodies", ("last", "data"), ""),
    "topics": ("topics", ("last", "topic"), ""),
    "new_rows": ("projections", ("key", "open", "data"), ""),
    "changed_rows": (
        "projections",
        ("key", "open", "data"),
        "on conflict (namespace, key) do update set open = excluded.open, data = excluded.data",
    ),
}

# A former primary still answers reads after its standby was promoted, but it can never commit again.
# So where there is a standby, the check is a write.
_CHECK = f"""
with touched as (
    update turnkeeper.namespaces set epoch = epoch where {_HEAD} and {REPLICATED} returning {DURABLE}
)
select true from touched
union all select true from turnkeeper.namespaces where {_HEAD} and not {REPLICATED}"""


@cache
def _statement(inserts: tuple[str, ...]) -> str:
    """Only the inserts that have rows, since Postgres opens the table and the indexes of each.

    Every one reads from `head`, so nothing is written unless the head row has moved, under its lock.
    """
    parameters, steps = count(6), [f"head as ({_ADVANCE})"]
    for name in inserts:
        table, columns, on_conflict = _INSERTS[name]
        arrays = ", ".join(f"unnest(${next(parameters)})" for _ in columns)
        into = f"turnkeeper.{table} (namespace, {', '.join(columns)})"
        steps.append(f"{name} as (insert into {into} select id, {arrays} from head {on_conflict})")
    return f"with {', '.join(steps)} select durable from head"


class Deposed(Exception):
    """The head is not where this writer left it: another has taken over, or the log was rewound."""


class Commit:
    """One batch, frozen: the rows may change again as soon as this is made."""

    def __init__(
        self,
        namespace: int,
        epoch: int,
        position: int,
        events: Sequence[ev.Event],
        new_bodies: Mapping[int, limits.Body],
        changes: tuple[StoredRows, StoredRows],
    ) -> None:
        """`position` is that of the last event."""
        self.position, self.has_events = position, bool(events)
        self._sql = _CHECK
        self._values: list[object] = [namespace, epoch, position - len(events)]
        if not self.has_events:
            return
        lasts, data, filed = zip(*log.pack(events), strict=True)
        inserts: dict[str, tuple[Array, ...]] = {"events": (bigints(lasts), byteas(data))}
        if new_bodies:
            ends, packed = zip(*bodies.pack(new_bodies), strict=True)
            inserts["bodies"] = bigints(ends), byteas(packed)
        if topics := [topic for of_row in filed for topic in of_row]:
            places = [last for last, of_row in zip(lasts, filed, strict=True) for _ in of_row]
            inserts["topics"] = bigints(places), texts(topics)
        for name, rows in zip(("new_rows", "changed_rows"), changes, strict=True):
            if rows.keys:
                inserts[name] = texts(rows.keys), booleans(rows.open), byteas(rows.data)
        self._sql = _statement(tuple(inserts))
        self._values += (position, events[-1].serial)
        for columns in inserts.values():
            self._values += columns

    async def write(self, database: Database) -> None:
        """Even with no events this asks Postgres, so that a deposed writer vouches for nothing."""
        if not await database.query(self._sql, *self._values):
            raise Deposed


async def check(database: Database, namespace: int, epoch: int, position: int) -> None:
    if not await database.query(_CHECK, namespace, epoch, position):
        raise Deposed
