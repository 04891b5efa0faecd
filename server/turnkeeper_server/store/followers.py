"""Each namespace's place in the export of traces. With several servers, one follower at a time holds it."""

from .database import Database
from .direct import Connection

_HOLD = "clock_timestamp() + interval '15 seconds'"

# The row of namespace 0 records that tracing has been on, even if there was no namespace yet.
_BEGIN = """
insert into turnkeeper.followers (namespace, position)
select * from (select id, position from turnkeeper.namespaces union all select 0, 0) places
where not exists (select from turnkeeper.followers) on conflict do nothing"""
_BEHIND = """
select n.id, n.name, n.position
from turnkeeper.namespaces n left join turnkeeper.followers f on f.namespace = n.id
where n.position > coalesce(f.position, 0)
and (f.holder is null or f.holder = %s or f.held_until < clock_timestamp())"""
_CLAIM = f"""
insert into turnkeeper.followers as f (namespace, holder, held_until) values (%s, %s, {_HOLD})
on conflict (namespace) do update set holder = excluded.holder, held_until = excluded.held_until
where f.holder = excluded.holder or f.held_until < clock_timestamp() returning position"""
_ADVANCE = f"""
update turnkeeper.followers set position = %s, trouble = %s, held_until = {_HOLD}
where namespace = %s and holder = %s returning true"""
_LET_GO = "update turnkeeper.followers set held_until = '-infinity' where holder = %s"
_PLACE = "select position, trouble from turnkeeper.followers where namespace = $1"


async def begin(database: Database) -> None:
    """The first time that tracing is on, it starts from now. Later namespaces start from event 1."""
    await database.query(_BEGIN)


async def place(database: Database, namespace: int) -> tuple[int, str]:
    """The last position exported, and why the next is not, if that is known."""
    found = await database.query(_PLACE, namespace)
    return (found[0][0], found[0][1]) if found else (0, "")


def behind(connection: Connection, holder: str) -> list[tuple[int, str, int]]:
    """The id, name and head of each namespace that has events to export and no other follower."""
    return connection.execute(_BEHIND, [holder]).fetchall()


def claim(connection: Connection, namespace: int, holder: str) -> int | None:
    found = connection.execute(_CLAIM, [namespace, holder]).fetchone()
    return found[0] if found else None


def advance(connection: Connection, namespace: int, holder: str, position: int, trouble: str = "") -> bool:
    """False if another follower has taken over."""
    return connection.execute(_ADVANCE, [position, trouble, namespace, holder]).fetchone() is not None


def let_go(connection: Connection, holder: str) -> None:
    connection.execute(_LET_GO, [holder])
