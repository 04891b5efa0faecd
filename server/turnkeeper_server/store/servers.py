"""The roll of running servers. It decides who should write; only a head row's epoch decides who can."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from .arrays import texts
from .database import Database
from .namespaces import DURABLE, REPLICATED

# A server that has not beaten for this long, on Postgres's clock, is taken for dead.
SILENCE_SECONDS = 2.5

_HEARD = f"abs(extract(epoch from clock_timestamp() - seen_at)) < {SILENCE_SECONDS}"
# A beat need not reach the disk. It must reach a standby: a primary that has lost its own says nothing true.
_BEAT = f"""
with beat as (
    insert into turnkeeper.servers (id, address, host, pid, hash, stopping, beats, seen_at)
    values ($1, $2, $3, $4, $5, $6, $7, clock_timestamp())
    on conflict (id) do update set stopping = $6, beats = $7, seen_at = excluded.seen_at
    returning case when {REPLICATED} then {DURABLE} else set_config('synchronous_commit', 'off', true) end
) select (
    select coalesce(json_agg(s)::text, '[]') from turnkeeper.servers s where id <> $1 and {_HEARD}
), (
    select coalesce(json_object_agg(name, json_build_array(id, writer))::text, '{{}}')
    from turnkeeper.namespaces
), (select version::text from turnkeeper.keys_version)"""
_ON_HOST = "select id, address, pid from turnkeeper.servers where host = $1 and id <> $2"
_REMOVE = "delete from turnkeeper.servers where id = any($1) or seen_at < now() - interval '1 hour'"


@dataclass(slots=True)
class Server:
    id: str
    # Where the others reach it.
    address: str
    host: str
    pid: int
    hash: str
    stopping: bool = False
    # How many times it has read the roll and acted on it.
    beats: int = 0


class Seat(NamedTuple):
    """A namespace, and the id of the server that is to write it."""

    id: int
    writer: str


class Roll(NamedTuple):
    others: dict[str, Server]
    seats: dict[str, Seat]
    keys_version: str


_servers = msgspec.json.Decoder(list[Server]).decode
_seats = msgspec.json.Decoder(dict[str, Seat]).decode


async def beat(database: Database, me: Server) -> Roll:
    """Says that this server lives, and reads all that servers must agree on."""
    values = me.id, me.address, me.host, me.pid, me.hash, me.stopping, me.beats
    [(others, seats, keys_version)] = await database.query(_BEAT, *values)
    return Roll({server.id: server for server in _servers(others)}, _seats(seats), keys_version)


async def neighbours(database: Database, me: Server) -> list[tuple[str, str, int]]:
    """The id, address and process id of each other server that ran on this host."""
    return await database.query(_ON_HOST, me.host, me.id)


async def remove(database: Database, ids: list[str]) -> None:
    await database.query(_REMOVE, texts(ids))
