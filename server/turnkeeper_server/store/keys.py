"""Keys. Only the hash of a key's secret is stored."""

from collections.abc import Sequence
from typing import NamedTuple

from .arrays import texts
from .database import Database
from .namespaces import DURABLE

# In place of a namespace's name, for a key that is for all of them.
ALL = ""

_COLUMNS = """namespace, name, role, agents, (extract(epoch from created_at) * 1e6)::bigint,
    coalesce((extract(epoch from revoked_at) * 1e6)::bigint, 0)"""
# The log shows only a key's name, so a namespace's key may not be named as one for all of them is.
_CREATE = f"""
insert into turnkeeper.keys as k (namespace, name, role, agents, hash, request_id)
select $1::text, $2::text, $3::text, $4, $5::bytea, $6::text where not exists (
    select from turnkeeper.keys
    where name = $2::text and namespace <> $1::text and '' in (namespace, $1::text)
) on conflict (namespace, name) do update set hash = excluded.hash
where k.request_id = excluded.request_id and k.request_id <> '' and k.revoked_at is null
    and (k.role, k.agents) = (excluded.role, excluded.agents)
returning {DURABLE}, {_COLUMNS}"""
_REVOKE = f"""
update turnkeeper.keys set revoked_at = coalesce(revoked_at, now()) where namespace = $1 and name = $2
returning {DURABLE}, {_COLUMNS}"""
_PAGE = f"select {_COLUMNS} from turnkeeper.keys where namespace = $1 and name > $2 order by name limit $3"
_GOOD = f"select hash, {_COLUMNS} from turnkeeper.keys where revoked_at is null"


class Key(NamedTuple):
    namespace: str
    name: str
    role: str
    agents: Sequence[str]
    created_at: int = 0
    revoked_at: int = 0


async def create(database: Database, key: Key, hash: bytes, request_id: str) -> Key | None:
    """None if the name is taken."""
    values = key.namespace, key.name, key.role, texts(key.agents), hash, request_id
    found = await database.query(_CREATE, *values)
    return Key(*found[0][1:]) if found else None


async def revoke(database: Database, namespace: str, name: str) -> Key | None:
    found = await database.query(_REVOKE, namespace, name)
    return Key(*found[0][1:]) if found else None


async def page(database: Database, namespace: str, after: str, limit: int) -> list[Key]:
    return [Key(*row) for row in await database.query(_PAGE, namespace, after, limit)]


async def good(database: Database) -> dict[bytes, Key]:
    """All that are not revoked, by hash."""
    return {row[0]: Key(*row[1:]) for row in await database.query(_GOOD)}
