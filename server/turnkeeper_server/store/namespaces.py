"""The head rows: each namespace's last position, and the epoch of the one writer that may move it."""

import secrets
from dataclasses import dataclass

from .database import Database

DEFAULT = "default"

# Whatever the database's own setting, an answer must not outrun the disk or a synchronous standby.
DURABLE = """case when current_setting('synchronous_commit') not in ('on', 'remote_apply')
    then set_config('synchronous_commit', 'on', true) end"""

_CREATE = f"""
insert into turnkeeper.namespaces (name, secret) select $1, $2
where not exists (select from turnkeeper.namespaces where name = $1)
on conflict (name) do nothing returning {DURABLE}"""
_IDS = "select name, id from turnkeeper.namespaces order by name"
_POSITION = "select position from turnkeeper.namespaces where id = $1"
# A restore rewinds the count, so the clock keeps a new epoch above those of the writers before it.
_TAKE_OVER = f"""
update turnkeeper.namespaces
set epoch = greatest(epoch + 1, (extract(epoch from clock_timestamp()) * 1e6)::bigint)
where id = $1 returning secret, epoch, position, serial, {DURABLE}"""


@dataclass(frozen=True, slots=True)
class Head:
    secret: bytes
    epoch: int
    position: int
    serial: int


async def create(database: Database, name: str) -> None:
    await database.query(_CREATE, name, secrets.token_bytes(32))


async def ids(database: Database) -> dict[str, int]:
    return dict(await database.query(_IDS))


async def position(database: Database, namespace: int) -> int:
    return int((await database.query(_POSITION, namespace))[0][0])


async def take_over(database: Database, namespace: int) -> Head:
    """From this commit on, no earlier writer can commit or answer."""
    [(secret, epoch, position, serial, _)] = await database.query(_TAKE_OVER, namespace)
    return Head(secret, epoch, position, serial)
