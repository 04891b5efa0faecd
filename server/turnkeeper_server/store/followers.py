"""Each namespace's place in the export of traces. Its follower is that of the server that writes it."""

from .database import Database
from .direct import Connection

# The row of namespace 0 records that tracing has been on, even if there was no namespace yet.
_BEGIN = """
insert into turnkeeper.followers (namespace, position)
select * from (select id, position from turnkeeper.namespaces union all select 0, 0) places
where not exists (select from turnkeeper.followers) on conflict do nothing"""
_BEHIND = """
select n.id, n.name, coalesce(f.position, 0), n.position
from turnkeeper.namespaces n left join turnkeeper.followers f on f.namespace = n.id
where n.writer = %s and n.position > coalesce(f.position, 0)"""
# While a namespace moves it has two followers, and a failover can take events back.
_ADVANCE = """
insert into turnkeeper.followers as f (namespace, position, trouble)
select id, %(position)s, %(trouble)s from turnkeeper.namespaces where id = %(id)s and position >= %(position)s
on conflict (namespace) do update set position = excluded.position, trouble = excluded.trouble
where f.position <= excluded.position"""
_PLACE = "select position, trouble from turnkeeper.followers where namespace = $1"


async def begin(database: Database) -> None:
    """The first time that tracing is on, it starts from now. Later namespaces start from event 1."""
    await database.query(_BEGIN)


async def place(database: Database, namespace: int) -> tuple[int, str]:
    """The last position exported, and why the next is not, if that is known."""
    found = await database.query(_PLACE, namespace)
    return (found[0][0], found[0][1]) if found else (0, "")


def behind(connection: Connection, server: str) -> list[tuple[int, str, int, int]]:
    """The id, name, place and head of each of a server's namespaces that has events to export."""
    return connection.execute(_BEHIND, [server]).fetchall()


def advance(connection: Connection, namespace: int, position: int, trouble: str = "") -> None:
    connection.execute(_ADVANCE, {"id": namespace, "position": position, "trouble": trouble})
