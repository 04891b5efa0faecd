"""The one write: events, bodies, changed rows and the head, in one transaction."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from turnkeeper.v1 import events_pb2 as ev

from ..core import limits, topics
from .database import Bigints, Booleans, Byteas, Database, Texts
from .namespaces import DURABLE

# Every insert reads from `head`, so nothing is written unless the head row has moved, under its lock.
_COMMIT = f"""
with head as (
    update turnkeeper.namespaces set position = $4::bigint, serial = $5::bigint
    where id = $1::integer and epoch = $2::bigint and position = $3::bigint
    returning id, {DURABLE} as durable
), events as (
    insert into turnkeeper.events (namespace, position, dispatch, data)
    select id, $3 + n, nullif(dispatch, ''), data from head, unnest($6, $7) with ordinality e(dispatch, data, n)
), bodies as (
    insert into turnkeeper.bodies (namespace, position, content_type, data)
    select id, b.* from head, unnest($8, $9, $10) b
), topics as (
    insert into turnkeeper.topics (namespace, position, topic)
    select id, t.* from head, unnest($11, $12) t
), projections as (
    insert into turnkeeper.projections (namespace, key, open, data)
    select id, p.* from head, unnest($13, $14, $15) p
    on conflict (namespace, key) do update set open = excluded.open, data = excluded.data
)
select durable from head"""

_CHECK = """
select true from turnkeeper.namespaces
where id = $1::integer and epoch = $2::bigint and position = $3::bigint and not pg_is_in_recovery()"""


class Deposed(Exception):
    """The head is not where this writer left it: another has taken over, or the log was rewound."""


class Commit:
    """One batch, frozen: the rows may change again as soon as this is made."""

    def __init__(
        self,
        namespace: int,
        epoch: int,
        position: int,
        events: Sequence[tuple[str, ev.Event]],
        bodies: Mapping[int, limits.Body],
        rows: Iterable[tuple[str, bool, bytes]],
    ) -> None:
        """`position` is that of the last event."""
        self.position = position
        head = (namespace, epoch, position - len(events))
        self._sql = _CHECK
        self._values: tuple[object, ...] = head
        if not events:
            return
        filed = [(event.position, topic) for kind, event in events for topic in topics.of(kind, event)]
        keys, opens, data = _columns(rows, 3)
        filed_at, filed_under = _columns(filed, 2)
        content_types, contents = _columns(bodies.values(), 2)
        self._sql = _COMMIT
        self._values = (
            *head,
            position,
            events[-1][1].serial,
            Texts([event.dispatch for _, event in events]),
            Byteas([event.SerializeToString() for _, event in events]),
            *(Bigints(list(bodies)), Texts(content_types), Byteas(contents)),
            *(Bigints(filed_at), Texts(filed_under)),
            *(Texts(keys), Booleans(opens), Byteas(data)),
        )

    async def write(self, database: Database) -> None:
        """Even with no events this asks Postgres, so that a deposed writer vouches for nothing."""
        if not await database.query(self._sql, *self._values):
            raise Deposed


def _columns(rows: Iterable[tuple[Any, ...]], width: int) -> list[tuple[Any, ...]]:
    return list(zip(*rows, strict=True)) or [()] * width
