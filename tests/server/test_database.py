"""Statements on a real Postgres, and what becomes of them when it or the connection fails."""

import asyncio

import psycopg
import pytest

from tests.support.waiting import eventually
from turnkeeper_server.core.tables import Tables
from turnkeeper_server.store import projections, schema
from turnkeeper_server.store.arrays import bigints, booleans, byteas, texts
from turnkeeper_server.store.database import Database


@pytest.fixture
async def database(new_database):
    yield (opened := Database(new_database(), 2))
    await opened.shut()


@pytest.mark.parametrize("prepare", [True, False])
@pytest.mark.parametrize(
    ("array", "items"),
    [
        (bigints, [0, -1, 2**62]),
        (booleans, [True, False]),
        (texts, ["", "批次", 'a,{b}"\\']),
        (byteas, [b"", b"\0\xff", b"larger than a socket's buffer" * 500_000]),
        (texts, []),
    ],
    ids=["bigints", "booleans", "texts", "byteas", "empty"],
)
async def test_an_array_comes_back_as_it_went(database, array, items, prepare):
    for _ in range(2):
        assert await database.query("select unnest($1)", array(items), prepare=prepare) == list(zip(items))


async def test_rows_are_not_returned_when_their_commit_fails(database):
    await database.query("create table once (n integer unique deferrable initially deferred)")
    with pytest.raises(psycopg.errors.UniqueViolation):
        await database.query("insert into once values (1), (1) returning n")
    assert await database.query("select count(*) from once") == [(0,)]


async def sleeper(database):
    sleeping = (
        "select pid from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
    )
    return (await eventually(lambda: database.query(sleeping)))[0][0]


@pytest.mark.parametrize("loop_is_deaf", [False, True])
async def test_a_statement_whose_backend_ends_fails_and_the_next_connects_again(database, loop_is_deaf):
    [(pid,)] = await database.query("select pg_backend_pid()")
    [wire] = database._idle
    statement = asyncio.create_task(database.query("select pg_sleep(600)"))
    await asyncio.sleep(0)
    assert await sleeper(database) == pid
    if loop_is_deaf:
        asyncio.get_running_loop().remove_reader(wire.connection.fileno())
    await database.query("select pg_terminate_backend($1::integer)", pid)
    with pytest.raises(psycopg.OperationalError):
        await statement
    assert await database.query("select 1") == [(1,)]


async def test_an_abandoned_statements_answer_never_reaches_the_next(database):
    abandoned = asyncio.create_task(database.query("select 'abandoned' from pg_sleep(1)"))
    await asyncio.sleep(0)
    await sleeper(database)
    abandoned.cancel()
    answers = await asyncio.gather(*(database.query("select $1::integer", n) for n in range(4)))
    assert answers == [[(n,)] for n in range(4)]


async def test_a_plan_kept_from_when_the_table_was_small_never_scans_it(new_database):
    schema.migrate(url := new_database())
    database = Database(url, 1)
    try:
        await database.query("insert into turnkeeper.projections values (1, false, 'request:one', '')")
        await database.query("analyze turnkeeper.projections")
        for number in range(10):
            await projections.fetch(database, 1, Tables(), [f"request:{number}"])
        kept = "select name from pg_prepared_statements where statement like '%asked%' and generic_plans > 0"
        [(name,)] = await database.query(kept, prepare=False)
        plan = str(await database.query(f"explain execute {name}(1, '{{a}}')", prepare=False))
    finally:
        await database.shut()
    assert "projections_pkey" in plan and "Seq Scan" not in plan
