"""Reading events and bodies."""

from collections.abc import Iterable, Sequence

from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import types_pb2 as pb

from .database import Bigints, Database, Texts

END = 2**63 - 1

_RANGE = """
select data from turnkeeper.events
where namespace = $1::integer and position > $2::bigint and position < $3::bigint
order by position {order} limit $4"""
_OF_DISPATCHES = """
select e.data from unnest($5) asked cross join lateral (
    select namespace, position, data from turnkeeper.events where dispatch = asked offset 0
) e
where namespace = $1::integer and position > $2::bigint and position < $3::bigint
order by position {order} limit $4"""
_OF_TOPIC = """
select e.data from (
    select position from turnkeeper.topics
    where namespace = $1::integer and topic = $5 and position > $2::bigint and position < $3::bigint
    order by position {order} limit $4
) t cross join lateral (
    select data from turnkeeper.events where namespace = $1::integer and position = t.position limit 1
) e order by t.position {order}"""
_BODIES = """
select asked, b.content_type, b.data from unnest($2) asked cross join lateral (
    select content_type, data from turnkeeper.bodies where namespace = $1::integer and position = asked limit 1
) b"""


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
    sql, narrowed = _RANGE, list[object]()
    if dispatches:
        sql, narrowed = _OF_DISPATCHES, [Texts(list(dict.fromkeys(dispatches)))]
    elif topic:
        sql, narrowed = _OF_TOPIC, [topic]
    sql = sql.format(order="desc" if newest_first else "asc")
    found = await database.query(sql, namespace, after, before, limit, *narrowed, prepare=False)
    return [ev.Event.FromString(data) for (data,) in found]


async def fill(database: Database, namespace: int, bodies: Iterable[pb.Body]) -> None:
    """Gives each body that has only a `ref` its data, or marks it as erased."""
    bodies = list(bodies)
    refs = Bigints(list({body.ref for body in bodies}))
    stored = {position: body for position, *body in await database.query(_BODIES, namespace, refs)}
    for body in bodies:
        if found := stored.get(body.ref):
            body.Clear()
            body.content_type, body.data = found
        else:
            body.erased = True
