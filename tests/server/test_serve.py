"""`turnkeeper serve`: starting, refusing to start, stopping and starting again."""

import asyncio
import signal
import socket
import stat
import subprocess

import grpc
import psutil
import psycopg
import pytest
from alembic.script import ScriptDirectory

import turnkeeper
from tests.server.plain import Plain, refused
from tests.support.server import TURNKEEPER, Server, clean_environment
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper_server.store import schema


def failure_of(home, *options):
    """What a `serve` that cannot start says."""
    ended = subprocess.run(
        [TURNKEEPER, "serve", "--listen", "127.0.0.1:0", *options],
        env=clean_environment(TURNKEEPER_HOME=str(home)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (ended.returncode in (1, 2), ended.stdout) == (True, "")
    assert "Traceback" not in ended.stderr
    return ended.stderr


def test_a_second_serve_on_the_same_home_says_so_and_leaves_the_first_alone(namespace):
    assert str(namespace.server.home) in failure_of(namespace.server.home)

    with namespace.connect_sync(patience=5) as keeper:
        assert keeper.agents() == []


def test_a_second_serve_on_the_same_port_says_so_and_leaves_the_first_alone(namespace, tmp_path):
    server = namespace.server
    with namespace.connect_sync(patience=0) as keeper, keeper.enter("clerk") as run:
        said = failure_of(tmp_path, "--listen", server.address, "--database-url", server.database_url)

        assert f"Cannot listen on {server.address}" in said
        assert run.check().run == run.id


def test_only_its_owner_can_read_the_key(server):
    assert stat.S_IMODE((server.home / "key").stat().st_mode) == 0o600


def test_an_address_without_a_port_is_explained(tmp_path):
    assert "HOST:PORT" in failure_of(tmp_path / "home", "--listen", "localhost")
    assert not (tmp_path / "home").exists()


async def test_a_stop_tells_open_calls_to_retry_takes_postgres_along_and_loses_nothing(own_server):
    async with own_server.default.connect() as keeper, Plain.of(own_server.default) as plain:
        key, postgres = own_server.key, psutil.Process(own_server.process.pid).children(recursive=True)
        async with keeper.enter("clerk", "Pay.", key="invoice-7") as over:
            await over.complete("Paid.")
        pending = await keeper.send("clerk", b"\0 pending")
        entry = await plain(
            "Enter", work={"agent": "holder", "targets": ["bank"]}, lease={"id": "a-live-lease"}
        )
        wait, watch, batch = plain("Wait", dispatch=pending.dispatch), plain("Watch"), plain.start("Batch")
        await batch.write(api.BatchRequest(calls=[{"id": 1, "method": "ListAgents"}]))
        await asyncio.gather(batch.read(), watch.read())

        assert await asyncio.to_thread(own_server.stop, signal.SIGINT) == 0

        for call in wait, watch.read(), batch.read():
            status = await refused(call)
            assert (status.code, status.reason) == (grpc.StatusCode.UNAVAILABLE, "UNAVAILABLE"), (
                status.message
            )
        assert postgres
        assert not any(process.is_running() for process in postgres)

        own_server.start()

        assert own_server.key == key
        assert (await keeper.get_dispatch(pending)).message.body.data == b"\0 pending"
        assert (await keeper.ask("clerk", "Pay.", key="invoice-7")).text == "Paid."
        assert (await keeper.adopt(entry.run.token).check("bank")).holds == entry.run.holds
        with pytest.raises(turnkeeper.StaleToken):
            await keeper.adopt(over.token).check()


def test_with_a_database_url_it_migrates_that_database_and_embeds_none(new_database, tmp_path):
    url = new_database()

    with Server(tmp_path / "home", environment={"TURNKEEPER_DATABASE_URL": url}) as server:
        with server.default.connect_sync() as keeper:
            keeper.policy("clerk")
        assert psutil.Process(server.process.pid).children() == []

    assert not (server.home / "embedded-postgres").exists()
    with psycopg.connect(url) as postgres:
        tables = postgres.execute("select distinct schemaname from pg_stat_user_tables").fetchall()
    assert tables == [("turnkeeper",)]


def test_a_database_that_cannot_be_reached_is_explained_without_its_password(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]

        for scheme in "postgresql", "postgresql+asyncpg":
            said = failure_of(tmp_path, "--database-url", f"{scheme}://ada:hunter2@127.0.0.1:{port}/agents")
            assert "Cannot use the database" in said
            assert "hunter2" not in said


def test_a_database_that_a_later_version_has_migrated_is_left_alone(new_database):
    schema.migrate(url := new_database())
    with psycopg.connect(url) as postgres:
        postgres.execute("update turnkeeper.alembic_version set version_num = '9999'")

    with pytest.raises(schema.UnsuitableDatabase, match="Upgrade Turnkeeper"):
        schema.migrate(url)


def test_a_database_that_cannot_hold_every_name_is_refused(new_database):
    url = new_database("encoding 'LATIN1' locale_provider libc locale 'C' template template0")

    with pytest.raises(schema.UnsuitableDatabase, match="LATIN1"):
        schema.migrate(url)


def test_the_revision_that_the_server_knows_is_alembics_head():
    assert ScriptDirectory(str(schema.MIGRATIONS)).get_heads() == [schema.REVISION]
