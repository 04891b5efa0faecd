"""`verify`, `replay` and exports, on real databases."""

import asyncio
import gzip
import itertools
import json
import os
import pty
import subprocess
from datetime import UTC, datetime

import psycopg
import pytest

from tests.forensics.plays import cli, sql
from tests.incidents.stage import Stage
from tests.support.server import TURNKEEPER, Namespace, Server
from tests.support.waiting import eventually
from turnkeeper import BadToken, Forbidden, exports
from turnkeeper.v1 import admin_pb2
from turnkeeper.v1.forensics_pb2 import ExportRequest
from turnkeeper_server.events import packing

SHAPE = """
select c.relname, c.reloptions, a.attname, a.atttypid, a.attnotnull, a.attstorage, a.attcollation,
    pg_get_indexdef(c.oid)
from pg_class c join pg_attribute a on a.attrelid = c.oid
where c.relnamespace = 'turnkeeper'::regnamespace and a.attnum > 0 order by 1, a.attnum"""


def state(namespace, *arguments):
    return json.loads(cli(namespace, "replay", "--json", *arguments).stdout)


def tamper(namespace, statement, *values):
    """The trigger that keeps the log append-only does not fire for a replica's changes."""
    with psycopg.connect(namespace.server.database_url) as connection:
        connection.execute("set session_replication_role = replica")
        id = f"(select id from turnkeeper.namespaces where name = '{namespace.name}')"
        assert connection.execute(statement.replace("{ns}", id), values or None).rowcount


@pytest.fixture
def worked(namespace):
    with namespace.connect_sync() as keeper, keeper.enter("clerk", "File it.", key="K-1") as run:
        run.effect("file", lambda: "filed", target="cabinet")
    assert cli(namespace, "verify").exit_code == 0
    return namespace


ROW = "namespace = {ns} and key like 'dispatch:%'"
NTH = "namespace = {ns} and last = (select last from turnkeeper.events where namespace = {ns} order by last"


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (
            "update turnkeeper.projections set data = "
            f"overlay(data placing 'X' from position('clerk' in data)) where {ROW}",
            "`agent` is 'Xlerk', and the log says 'clerk'",
        ),
        (f"update turnkeeper.projections set open = true where {ROW}", "`open` is True"),
        (f"update turnkeeper.projections set data = 'x' where {ROW}", "it cannot be read"),
        (f"delete from turnkeeper.projections where {ROW}", "is missing from the projections"),
        ("insert into turnkeeper.projections values ({ns}, false, 'zebra', '')", "no event made it"),
        (
            "delete from turnkeeper.topics where namespace = {ns} and topic like 'target:%'",
            "The topic 'target:",
        ),
        (f"delete from turnkeeper.events where {NTH} limit 1 offset 1)", "missing from the log"),
        (f"delete from turnkeeper.events where {NTH} desc limit 1)", "missing from the log"),
        (f"update turnkeeper.events set packed = 'x' where {NTH} limit 1)", "cannot be read"),
        ("delete from turnkeeper.bodies where namespace = {ns}", "no erasure is logged"),
        ("update turnkeeper.namespaces set serial = 7 where id = {ns}", "serial is 7"),
    ],
)
def test_a_changed_row_or_a_missing_event_fails_verify_with_the_first_difference(worked, change, difference):
    tamper(worked, change)
    verified = cli(worked, "verify")
    assert verified.exit_code == 1 and difference in verified.stdout
    if "--rebuild" in verified.stdout:
        assert cli(worked, "replay", "--rebuild").exit_code == cli(worked, "verify").exit_code == 0


def test_one_event_missing_from_within_a_row_fails_verify_and_nothing_is_rebuilt_from_such_a_log(worked):
    [(last, data)] = sql(worked, f"select last, packed from turnkeeper.events where {NTH} limit 1)")
    row = packing.decode(data)
    del row[1]
    tamper(
        worked,
        "update turnkeeper.events set packed = %s where namespace = {ns} and last = %s",
        packing.encode(row),
        last,
    )
    verified = worked.cli("verify", "--json")
    assert (verified.returncode, json.loads(verified.stdout)["difference"]) == (
        1,
        "Event 2 is missing from the log.",
    )
    rows = sql(worked, "select * from turnkeeper.projections where namespace = {ns} order by key")
    assert cli(worked, "replay", "--rebuild").exit_code == 1
    assert sql(worked, "select * from turnkeeper.projections where namespace = {ns} order by key") == rows


async def put_work_in_flight(keeper, stage):
    """A parent that waits, its child in the middle of an effect, and a message in the queue."""
    await stage.serve("lead", "helper")
    parent = await stage.start("lead", key="T-1")
    await parent.spawn("helper", "Pay.", targets=["bank"])
    await parent.complete("Handed on.")
    child = await stage.run_of("helper")
    effect = await child.begin_effect("pay", target="bank", idempotent=True)
    await keeper.send("helper", "Then this.")
    return parent, child, effect


async def test_with_every_projection_dropped_and_rebuilt_the_work_in_flight_carries_on(own_server):
    namespace = own_server.default
    async with namespace.connect() as keeper, Stage(keeper) as stage:
        parent, child, effect = await put_work_in_flight(keeper, stage)
        shape = sql(namespace, SHAPE)
        sql(namespace, "drop table turnkeeper.projections, turnkeeper.topics, turnkeeper.names")
        own_server.kill()
        assert "--rebuild" in (await asyncio.to_thread(namespace.cli, "verify")).stderr
        assert (await asyncio.to_thread(namespace.cli, "replay", "--rebuild")).returncode == 0
        await asyncio.to_thread(own_server.start)
        assert sql(namespace, SHAPE) == shape

        assert (await keeper.send("lead", "Go.", key="T-1")).dispatch == parent.dispatch
        await child.finish_effect(effect, "succeeded")
        await child.complete("Paid.")
        woken = await stage.run_of("lead")
        assert (woken.dispatch, woken.outcomes[0].text) == (parent.dispatch, "Paid.")
        assert (await stage.run_of("helper")).text == "Then this."
    assert cli(namespace, "verify").exit_code == 0


async def test_verify_and_rebuild_are_safe_beside_a_busy_writer(namespace, keeper):
    worker, turns, over = keeper.worker(), [], asyncio.Event()

    @worker.agent("echo", max_live=4)
    async def echo(run):
        await run.effect("note", lambda: turns.append(run.text), target=f"pad:{run.session}")
        return run.text

    async def ask_on(session):
        for n in itertools.takewhile(lambda _: not over.is_set(), itertools.count()):
            assert (await keeper.ask("echo", f"{session}{n}", session=session)).text == f"{session}{n}"

    async with worker, asyncio.TaskGroup() as group:
        for session in "abc":
            group.create_task(ask_on(session))
        try:
            for command in ("verify",), ("replay", "--rebuild"), ("verify",):
                done = len(turns)
                await eventually(lambda done=done: len(turns) > done + 5)
                ran = await asyncio.to_thread(namespace.cli, *command)
                assert ran.returncode == 0, ran.stdout + ran.stderr
        finally:
            over.set()
    assert len(turns) == len(set(turns))


async def test_the_state_at_any_position_or_time_is_what_was_open_then(namespace, keeper, stage, tmp_path):
    parent, child, effect = await put_work_in_flight(keeper, stage)
    [last] = await keeper.events(limit=1, newest_first=True)
    await asyncio.sleep(0.002)
    await keeper.cancel(parent.dispatch)
    then = state(namespace, "--at", last.position)
    assert [(d["receipt"]["agent"], d["receipt"]["state"].split("_")[-1]) for d in then["dispatches"]] == [
        ("lead", "WAITING"),
        ("helper", "RUNNING"),
        ("helper", "PENDING"),
    ]
    assert [(hold["target"], int(hold["fence"])) for hold in then["dispatches"][1]["run"]["holds"]] == [
        ("bank", effect.fence)
    ]
    assert [each["run"] for each in then["effects"]] == [child.id]
    when = datetime.fromtimestamp(last.at / 1e6, UTC).isoformat(timespec="milliseconds")
    assert state(namespace, "--at", when) == then != state(namespace)
    assert "dispatches" not in state(namespace, "--at", "2001-01-01")
    assert cli(namespace, "log", "--export", tmp_path / "export").exit_code == 0
    assert state(None, tmp_path / "export", "--at", when) == then


async def test_an_export_restores_into_an_empty_database_and_the_work_goes_on(
    namespace, keeper, stage, tmp_path
):
    large = os.urandom(2**20)
    for _ in range(4):
        await keeper.send("store", large, create_agent=True)
    _, child, effect = await put_work_in_flight(keeper, stage)
    await child.finish_effect(effect, "unknown")
    await child.fail("Timed out.", retry=True)
    export, home = tmp_path / "export", tmp_path / "restored"
    assert cli(namespace, "log", "--export", export).exit_code == 0
    assert export.stat().st_mode & 0o777 == 0o600
    assert child.token.rpartition(":")[2].encode() not in gzip.decompress(export.read_bytes())
    assert cli(namespace, "log", "--export", export).exit_code == 2, "it never overwrites"
    refused = cli(namespace, "replay", export, "--restore")
    assert refused.exit_code == 1 and "nothing was changed" in refused.stderr

    assert cli(None, "replay", export, "--restore", TURNKEEPER_HOME=str(home)).exit_code == 0
    with Server(home) as server:
        restored = Namespace(server, namespace.name)
        async with restored.connect() as there, Stage(there) as new_stage:
            assert (
                await there.get_dispatch((await there.dispatches("store"))[3].receipt.dispatch)
            ).message.body.data == large
            with pytest.raises(BadToken):
                await there.adopt(child.token).check()
            await there.policy("helper", max_live=2)
            await new_stage.serve("helper")
            while (again := await new_stage.run_of("helper")).dispatch != child.dispatch:
                await again.complete()
            retried = await again.begin_effect("pay", target="bank", idempotent=True)
            assert retried.idempotency_key == effect.idempotency_key and retried.fence > effect.fence
        assert cli(restored, "verify").exit_code == 0


def test_an_export_without_bodies_restores_with_them_erased(played, tmp_path):
    export, copy = tmp_path / "export", played.server.new_namespace()
    cli(played, "log", "--export", export, "--no-bodies")
    assert b"warranty" not in gzip.decompress(export.read_bytes())
    assert cli(copy, "replay", export, "--restore").exit_code == cli(copy, "verify").exit_code == 0
    assert "> (erased)" in cli(copy, "why", "OPS-17").stdout


def test_a_damaged_export_is_refused_with_its_cause_before_anything_is_written(played, tmp_path):
    export, empty = tmp_path / "export", played.server.new_namespace()
    cli(played, "log", "--export", export)
    whole, [page] = export.read_bytes(), exports.read(export)
    exports.write(tmp_path / "odd", [type(page)(namespace="x", tag="no hex")])
    del page.events[-1]
    exports.write(tmp_path / "short", [page])
    for content, cause in {
        b"": "is not a file as",
        b'{"position": 1}\n': "is not a file as",
        whole[:-9]: "damaged or cut short",
        whole[:-8] + bytes(8): "damaged or cut short",
        whole[:900] + bytes(20) + whole[920:]: "damaged or cut short",
        gzip.compress(b"turnkeeper export 2\n"): "needs a later Turnkeeper",
        (tmp_path / "odd").read_bytes(): "no server gave",
        (tmp_path / "short").read_bytes(): f"Event {page.head} is missing",
    }.items():
        export.write_bytes(content)
        refused = cli(empty, "replay", export, "--restore")
        assert refused.exit_code == 1 and cause in refused.stderr
    assert state(empty) == {"namespace": empty.name}


def test_only_an_operator_exports(namespace):
    with namespace.connect_sync() as keeper:
        user = keeper.call(admin_pb2.CreateKeyRequest(name="ann", role=admin_pb2.ROLE_USER))
    with namespace.connect_sync(key=user.secret) as keeper, pytest.raises(Forbidden):
        keeper.call(ExportRequest())


def test_a_window_of_the_log_is_sent_with_the_same_spans_and_a_refusal_says_where_to_go_on(played, receiver):
    cli(played, "replay", "--otlp", receiver.url)
    whole = receiver.spans()
    receiver.posts.clear()
    for window in ("--until", 40), ("--since", 41, "--until", 90), ("--since", 91):
        assert cli(played, "replay", "--otlp", receiver.url, *window).exit_code == 0
    assert whole and receiver.spans() == whole
    receiver.status = 503
    refused = cli(played, "replay", "--otlp", receiver.url, "--since", 41)
    assert refused.exit_code == 1 and "(HTTP 503). Once it does, go on with --since 41" in refused.stderr


def test_a_terminal_shows_a_progress_bar_and_a_pipe_does_not(played):
    terminal, its_end = pty.openpty()
    with open(terminal, "rb", buffering=0) as screen:
        subprocess.run(
            [TURNKEEPER, "replay"], env=played.environment(), stdout=subprocess.PIPE, stderr=its_end
        )
        os.write(its_end, b"END")
        shown = b""
        while not shown.endswith(b"END"):
            shown += screen.read(65536)
        os.close(its_end)
    assert b"Replaying" in shown and b"100%" in shown
    assert cli(played, "replay").stderr == ""


def test_no_database_or_namespace_is_an_error_and_never_a_clean_bill(played, tmp_path):
    missing = cli(None, "verify", TURNKEEPER_HOME=str(tmp_path / "nowhere"))
    assert missing.exit_code == 1 and "There is no database" in missing.stderr
    assert not (tmp_path / "nowhere").exists()
    assert "There is no namespace 'typo'" in cli(played, "verify", "--namespace", "typo").stderr
    assert "hunter2" not in cli(played, "verify", "--database-url", "postgres//me:hunter2@x").stderr
