"""What Postgres says about its own fitness, and about a namespace's unknown effects."""

from typing import NamedTuple

from .database import Database

_FITNESS = """
select current_setting('server_version_num')::integer / 10000,
    current_setting('fsync')::boolean, current_setting('full_page_writes')::boolean,
    current_setting('autovacuum')::boolean,
    (select count(*) from pg_stat_replication), current_setting('synchronous_standby_names') <> '',
    exists (
        select from pg_trigger
        where tgrelid = 'turnkeeper.events'::regclass and tgname = 'append_only' and tgenabled in ('O', 'A')
    ),
    coalesce((
        select extract(epoch from max(clock_timestamp() - xact_start))::float8 from pg_stat_activity
        where datname = current_database() and backend_type = 'client backend'
    ), 0),
    (extract(epoch from clock_timestamp()) * 1e6)::bigint"""
_UNKNOWN_EFFECTS = """
select count(*) from turnkeeper.projections
where namespace = $1::integer and open and key > 'effect:' and key < 'effect;'"""


class Fitness(NamedTuple):
    major: int
    fsync: bool
    full_page_writes: bool
    autovacuum: bool
    standbys: int
    synchronous: bool
    append_only: bool
    longest_transaction_seconds: float
    at: int


async def fitness(database: Database) -> Fitness:
    return Fitness(*(await database.query(_FITNESS, prepare=False))[0])


async def unknown_effects(database: Database, namespace: int) -> int:
    return int((await database.query(_UNKNOWN_EFFECTS, namespace, prepare=False))[0][0])
