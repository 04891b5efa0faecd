"""What can go wrong with Postgres."""

import asyncio
import os
import signal
import subprocess

import psycopg
import pytest

import turnkeeper
from faults import programs
from faults.cluster import is_serving
from faults.network import HOST, free_port
from faults.postgres import PASSWORD, Node, Replicated, give_away, url_of
from faults.process import Process
from tests.production.fleet import Traffic
from tests.server.plain import Plain, refused, request_of
from tests.support.waiting import eventually, until
from turnkeeper.v1 import keeper_pb2 as api


@pytest.fixture
def node(tmp_path):
    postgres = Node(tmp_path / "postgres")
    try:
        postgres.create()
        yield postgres
    finally:
        postgres.kill()


@pytest.fixture
def replicated(tmp_path, network):
    postgres = Replicated(tmp_path, network)
    try:
        postgres.start()
        yield postgres
    finally:
        postgres.stop()


def ports(postgres):
    return [node.port for node in postgres.nodes]


async def test_a_restart_of_postgres_fails_no_call_and_costs_no_run(node, start_fleet):
    [server] = start_fleet(1, url=node.url)

    async with server.default.connect() as keeper, Traffic.on(keeper), keeper.enter("clerk") as run:
        node.kill()
        await eventually(lambda: not is_serving(server.address))
        await asyncio.to_thread(node.restart)
        await run.check()


async def test_a_server_leaves_a_frozen_primary_for_its_promoted_standby(replicated, start_fleet):
    [server] = start_fleet(1, url=url_of(*ports(replicated)))

    async with server.default.connect() as keeper, Traffic.on(keeper), keeper.enter("clerk") as run:
        replicated.primary.freeze()
        await asyncio.to_thread(replicated.promote)
        await run.check()


async def test_a_former_primary_cannot_vouch_for_a_token(replicated, network, start_fleet):
    way_out = network.wire(replicated.standby.port)
    [stranded] = start_fleet(1, url=url_of(replicated.primary.port, way_out.port))

    async with Plain.of(stranded.default) as plain:
        run = (await plain("Enter", work={"agent": "clerk"}, lease={"id": "mine", "term_seconds": 600})).run
        way_out.cut()
        replicated.replication.cut()
        former = await asyncio.to_thread(replicated.promote)
        [successor] = start_fleet(1, url=replicated.primary.url)
        async with successor.default.connect() as keeper:
            await keeper.cancel(run.id)

        check = request_of("Check", token=run.token)
        assert former.sql("select pg_is_in_recovery()") == [(False,)]
        assert (await refused(plain.start("Check", check, timeout=1))).reason in ("", "UNAVAILABLE")

    way_out.mend()
    async with stranded.default.connect() as keeper:
        with pytest.raises(turnkeeper.StaleToken):
            await keeper.adopt(run.token).check()


async def test_without_its_standby_nothing_is_acknowledged_and_a_server_can_still_stop(
    replicated, start_fleet
):
    [server] = start_fleet(1, url=replicated.primary.url)
    held = "select pid from pg_stat_activity where wait_event = 'SyncRep' and application_name = 'turnkeeper'"
    replicated.standby.freeze()

    async with Plain.of(server.default) as plain:
        send = plain("Send", work={"agent": "echo"}, call={"create_agent": True})
        [(pid,)] = await eventually(lambda: replicated.primary.sql(held))
        # Postgres answers this commit with success.
        replicated.primary.sql("select pg_cancel_backend(%s)", pid)
        assert (await refused(send)).reason == "UNAVAILABLE"

    until(lambda: replicated.primary.sql(held))
    assert server.stop() == 0


@pytest.fixture
def pooler_url(node, tmp_path):
    port, settings, users = free_port(), tmp_path / "pgbouncer.ini", tmp_path / "users"
    users.write_text(f'"turnkeeper" "{PASSWORD}"\n')
    settings.write_text(
        f"[databases]\npostgres = host={HOST} port={node.port}\n"
        f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = plain\nauth_file = {users}\n"
        "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )
    command = programs.unprivileged(programs.pgbouncer(), settings)
    pooler = Process(command, programs.environment(), tmp_path / "pgbouncer.log")
    try:
        pooler.start(lambda: "process up" in pooler.log.read_text())
        yield url_of(port)
    finally:
        pooler.kill()


async def test_servers_migrate_and_work_behind_pgbouncer_in_transaction_mode(pooler_url, start_fleet):
    fleet = start_fleet(2, url=pooler_url)

    async with fleet.connect(await fleet.prepare()) as keeper, Traffic.on(keeper) as traffic:
        await eventually(lambda: len(traffic.answered) > 30)
        assert await keeper.events(limit=5)

    assert [server.log.read_text().count("prepared statement") for server in fleet] == [0, 0]


@pytest.fixture
def small_volume(tmp_path):
    volume = tmp_path / "volume"
    volume.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", volume], capture_output=True
    ).returncode:
        pytest.skip("Mounting a volume of its own needs root.")
    yield volume
    subprocess.run(["umount", "--lazy", volume], check=True)


async def test_a_full_disk_refuses_work_and_loses_none(small_volume, start_fleet, tmp_path):
    node = Node(small_volume / "postgres")
    node.log = tmp_path / "postgres.log"
    try:
        node.create()
        [server] = start_fleet(1, url=node.url)
        room = os.statvfs(small_volume)
        (ballast := small_volume / "ballast").write_bytes(bytes(room.f_bavail * room.f_frsize - 2**21))
        accepted = []

        async with server.default.connect(patience=0) as keeper:
            with pytest.raises(turnkeeper.Unavailable):
                for _ in range(100):
                    accepted.append(
                        (await keeper.send("echo", os.urandom(2**17), create_agent=True)).dispatch
                    )
        assert accepted and "No space left" in node.log.read_text()

        ballast.unlink()
        node.restart()
        async with server.default.connect() as keeper:
            last = await keeper.send("echo", "Again.")
            assert {*accepted, last.dispatch} <= {each.receipt.dispatch for each in await keeper.dispatches()}
        assert server.stop() == 0
    finally:
        node.kill()


async def test_after_a_restore_fences_still_grow_even_on_a_server_whose_clock_is_behind(
    node, start_fleet, tmp_path
):
    [server] = start_fleet(1, url=node.url)
    backup = tmp_path / "backup"
    backup.mkdir(0o700)
    give_away(backup)
    node.run("pg_basebackup", "--checkpoint=fast", "--no-sync", f"--dbname={node.url}", f"--pgdata={backup}")

    async def take():
        async with server.default.connect() as keeper:
            entry = api.EnterRequest(work={"agent": "clerk", "targets": ["ledger"]}, lease={"id": "mine"})
            return (await keeper.call(entry)).run

    forgotten = await take()
    server.stop(signal.SIGKILL)
    node.kill()
    node.data.rename(tmp_path / "lost")
    backup.rename(node.data)
    node.restart()
    server.environment = {
        "LD_PRELOAD": str(programs.libfaketime()),
        "FAKETIME": "-1h",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }
    server.start()
    fresh = await take()

    assert fresh.holds[0].fence > forgotten.holds[0].fence
    async with server.default.connect() as keeper:
        [granted] = await keeper.events(limit=1, newest_first=True)
        assert granted.at < forgotten.holds[0].fence - 3_000e6, "the clock was not behind"
        with pytest.raises(turnkeeper.StaleToken):
            await keeper.adopt(forgotten.token).check()


async def test_a_namespace_whose_projections_are_gone_is_not_served_as_if_it_were_empty(start_fleet):
    [server] = start_fleet(1)
    async with server.default.connect() as keeper:
        await keeper.send("echo", "Hi.", create_agent=True)
    server.stop()
    with psycopg.connect(server.database_url) as postgres:
        postgres.execute("delete from turnkeeper.projections")
    server.start()

    async with Plain.of(server.default) as plain:
        assert "replay --rebuild" in (await refused(plain("ListDispatches"))).message
