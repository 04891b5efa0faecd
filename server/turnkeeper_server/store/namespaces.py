"""The head rows: each namespace's last position, and the epoch of the one writer that may move it."""

import secrets
from dataclasses import dataclass

from .database import Database

DEFAULT = "default"

# Whatever the database's own setting, an answer must not outrun the disk or a synchronous standby.
DURABLE = """case when current_setting('synchronous_commit') not in ('on', 'remote_apply')
    then set_config('synchronous_commit', 'on', true) end"""
REPLICATED = "current_setting('synchronous_standby_names') <> ''"

_CREATE = f"""
insert into turnkeeper.namespaces (name, secret) select $1, $2
where not exists (select from turnkeeper.namespaces where name = $1)
on conflict (name) do nothing returning {DURABLE}"""
_POSITION = "select position from turnkeeper.namespaces where id = $1"
_NOW = "(extract(epoch from clock_timestamp()) * 1e6)::bigint"
# A restore rewinds the counts, so the clock keeps a new epoch and new fences above those before it.
_NEXT_EPOCH = f"epoch = greatest(epoch + 1, {_NOW})"
_TAKE_OVER = f"""
update turnkeeper.namespaces set {_NEXT_EPOCH} where id = $1 and writer = $2
returning secret, epoch, position, greatest(serial, {_NOW}), {DURABLE}"""
_SEAT = f"""
update turnkeeper.namespaces set writer = $3, {_NEXT_EPOCH} where id = $1 and writer = $2
returning {DURABLE}"""


@dataclass(frozen=True, slots=True)
class Head:
    secret: bytes
    epoch: int
    position: int
    serial: int


async def create(database: Database, name: str) -> None:
    await database.query(_CREATE, name, secrets.token_bytes(32))


async def position(database: Database, namespace: int) -> int:
    return int((await database.query(_POSITION, namespace))[0][0])


async def seat(database: Database, namespace: int, old_writer: str, new_writer: str) -> bool:
    """Gives a namespace to a server, unless someone has done so first."""
    return bool(await database.query(_SEAT, namespace, old_writer, new_writer))


async def take_over(database: Database, namespace: int, server: str) -> Head | None:
    """From this commit on, no earlier writer can commit or answer. None if the seat is another's."""
    found = await database.query(_TAKE_OVER, namespace, server)
    return Head(*found[0][:4]) if found else None
