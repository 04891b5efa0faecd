"""The one write: events, bodies, changed rows and the head, in one transaction."""

from collections.abc import Mapping

from ..core import limits
from ..core.tables import StoredRows
from . import bodies, log
from .database import Bigints, Booleans, Byteas, Database, Texts
from .namespaces import DURABLE, REPLICATED

# Every insert reads from `head`, so nothing is written unless the head row has moved, under its lock.
_COMMIT = f"""
with head as (
    update turnkeeper.namespaces set position = $4::bigint, serial = $5::bigint
    where id = $1::integer and epoch = $2::bigint and position = $3::bigint
    returning id, {DURABLE} as durable
), events as (
    insert into turnkeeper.events (namespace, last, data) select id, e.* from head, unnest($6, $7) e
), bodies as (
    insert into turnkeeper.bodies (namespace, last, data) select id, b.* from head, unnest($8, $9) b
), topics as (
    insert into turnkeeper.topics (namespace, last, topic) select id, t.* from head, unnest($10, $11) t
), new_rows as (
    insert into turnkeeper.projections (namespace, key, open, data)
    select id, p.* from head, unnest($12, $13, $14) p
), changed_rows as (
    insert into turnkeeper.projections (namespace, key, open, data)
    select id, p.* from head, unnest($15, $16, $17) p
    on conflict (namespace, key) do update set open = excluded.open, data = excluded.data
)
select durable from head"""

# A former primary still answers reads after its standby was promoted, but it can never commit again.
# So where there is a standby, the check is a write.
_HEAD = "id = $1::integer and epoch = $2::bigint and position = $3::bigint"
_CHECK = f"""
with touched as (
    update turnkeeper.namespaces set epoch = epoch where {_HEAD} and {REPLICATED} returning {DURABLE}
)
select true from touched
union all select true from turnkeeper.namespaces where {_HEAD} and not {REPLICATED}"""


class Deposed(Exception):
    """The head is not where this writer left it: another has taken over, or the log was rewound."""


class Commit:
    """One batch, frozen: the rows may change again as soon as this is made."""

    def __init__(
        self,
        namespace: int,
        epoch: int,
        position: int,
        events: log.Packer,
        new_bodies: Mapping[int, limits.Body],
        changes: tuple[StoredRows, StoredRows],
    ) -> None:
        """`position` is that of the last event."""
        self.position, self.has_events = position, events.count > 0
        self._sql = _COMMIT if self.has_events else _CHECK
        self._values: list[object] = [namespace, epoch, position - events.count]
        if not self.has_events:
            return
        rows = events.rows()
        self._values += (position, events.last.serial)
        self._values += (Bigints([row[0] for row in rows]), Byteas([row[1] for row in rows]))
        packed = dict(bodies.pack(new_bodies))
        self._values += (Bigints(list(packed)), Byteas(list(packed.values())))
        self._values.append(Bigints([last for last, _, filed in rows for _ in filed]))
        self._values.append(Texts([topic for _, _, filed in rows for topic in filed]))
        for stored in changes:
            self._values += (Texts(stored.keys), Booleans(stored.open), Byteas(stored.data))

    async def write(self, database: Database) -> None:
        """Even with no events this asks Postgres, so that a deposed writer vouches for nothing."""
        if not await database.query(self._sql, *self._values):
            raise Deposed


async def check(database: Database, namespace: int, epoch: int, position: int) -> None:
    if not await database.query(_CHECK, namespace, epoch, position):
        raise Deposed
