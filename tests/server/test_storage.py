"""What the server needs of Postgres, and what it must not rest on."""

import asyncio

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

import turnkeeper
from tests.support.server import Server
from tests.support.waiting import until
from turnkeeper_server.store import schema


@pytest.mark.parametrize(
    "change",
    [
        "update turnkeeper.events set packed = packed",
        "delete from turnkeeper.events",
        "truncate turnkeeper.events",
    ],
)
async def test_the_database_refuses_to_change_the_log(server, keeper, change):
    await keeper.policy("clerk")

    with (
        psycopg.connect(server.database_url) as postgres,
        pytest.raises(psycopg.errors.RaiseException, match="append-only"),
        postgres.transaction(force_rollback=True),
    ):
        postgres.execute(change)


def test_fences_and_ids_still_grow_after_a_restore_and_a_token_from_the_lost_time_is_refused(
    new_database, tmp_path
):
    def take_the_bank(url, lost_token=None):
        with (
            Server(tmp_path / "home", "--database-url", url) as server,
            server.default.connect_sync() as keeper,
            keeper.enter("clerk", targets=["bank"]) as run,
        ):
            if lost_token:
                with pytest.raises((turnkeeper.StaleToken, turnkeeper.BadToken)):
                    keeper.adopt(lost_token).check("bank")
            return run

    take_the_bank(original := new_database())
    backup = new_database(f"template {conninfo_to_dict(original)['dbname']}")
    lost = take_the_bank(original)

    restored = take_the_bank(backup, lost.token)

    assert lost.holds["bank"].fence < restored.holds["bank"].fence < 2**53
    assert lost.dispatch < restored.dispatch


@pytest.mark.parametrize(("rows", "plans"), [(0, "auto"), (10, "auto"), (10, "force_generic_plan")])
async def test_statements_prepared_on_small_tables_do_not_go_on_scanning_them(
    new_database, tmp_path, rows, plans
):
    async def send(count):
        options = {"create_agent": True, "fork": True, "labels": {"a": "b"}}
        await asyncio.gather(*(keeper.send("clerk", "Go.", **options) for _ in range(count)))

    schema.migrate(url := new_database())
    with psycopg.connect(url, autocommit=True) as postgres:
        postgres.execute(f'alter database "{postgres.info.dbname}" set plan_cache_mode = {plans}')
        with Server(tmp_path / "home", "--database-url", url) as server:
            async with server.default.connect() as keeper:
                await send(rows)
                # Autovacuum comes by once a minute at best. This is its last visit.
                for (table,) in postgres.execute(
                    "select relid::regclass from pg_stat_user_tables"
                ).fetchall():
                    postgres.execute(f"alter table {table} set (autovacuum_enabled = off)")
                    postgres.execute(f"vacuum analyze {table}")
                for count in [1] * 15 + [100] * 15:
                    await send(count)

        # A connection hands in its statistics as it ends.
        others = "select from pg_stat_activity where datname = current_database() and pid != pg_backend_pid()"
        until(lambda: not postgres.execute(others).fetchall())
        tables = postgres.execute(
            "select relname, n_tup_ins, seq_tup_read from pg_stat_user_tables"
        ).fetchall()

    assert max(inserted for _, inserted, _ in tables) > 1_000
    assert [(table, scanned) for table, _, scanned in tables if scanned > 20_000] == []
