import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psycopg
import pytest

import turnkeeper
from tests.support.waiting import until
from turnkeeper.gates.sql import SCHEMA, GateRefused, fenced, fenced_async
from turnkeeper.v1 import types_pb2

TARGET = "sql:counter"
NO_FENCING = (
    "create or replace function turnkeeper_fence(target text, fence bigint) returns void language sql as ''"
)


@pytest.fixture
def connection(database):
    with psycopg.connect(database, autocommit=True) as connected:
        connected.execute(SCHEMA)
        connected.execute(SCHEMA)
        connected.execute("create table counter as select 0 as value; create table additions (run text)")
        yield connected


def value(connection):
    return connection.execute("select value from counter").fetchone()[0]


def test_postgres_refuses_a_run_that_was_frozen_after_the_server_had_vouched_for_it(
    connection, database, agent, runs
):
    fence = agent.do(f"adopted.check({TARGET!r}, take=True).holds[0].fence")
    transaction = f"select turnkeeper_fence('{TARGET}', {fence}); update counter set value = value + 1"
    write = f"__import__('psycopg').connect({database!r}, autocommit=True).execute({transaction!r}).rowcount"
    assert agent.do(write) == 1

    def add_ten(successor):
        with fenced(connection, successor, TARGET):
            connection.execute("update counter set value = value + 10")

    agent.freeze_replace_and_thaw(runs, add_ten)

    assert "is stale" in agent.do(write)
    assert value(connection) == 11
    with pytest.raises(turnkeeper.StaleToken), fenced(connection, runs.keeper.adopt(agent.token), TARGET):
        pass


def test_a_new_holder_reads_only_after_the_old_one_has_committed(connection, database, runs):
    old, read = runs.start(), []

    def take_over():
        with psycopg.connect(database) as own, fenced(own, runs.next_attempt(old), TARGET):
            read.append(value(own))

    with fenced(connection, old, TARGET):
        (thread := threading.Thread(target=take_over)).start()
        blocked = "select count(*) from pg_locks where pg_backend_pid() = any(pg_blocking_pids(pid))"
        until(lambda: connection.execute(blocked).fetchone()[0])
        connection.execute("update counter set value = 1")
    thread.join()

    assert read == [1]


async def test_a_refusal_by_postgres_rolls_back_and_is_logged(connection, database, runs, keeper):
    run = runs.start()
    connection.execute("select turnkeeper_fence(%s, %s)", [TARGET, 2**53])

    with pytest.raises(GateRefused, match="STALE_FENCE"), fenced(connection, run, TARGET):
        connection.execute("update counter set value = 1")
    async with await psycopg.AsyncConnection.connect(database) as own:
        async with fenced_async(own, keeper.adopt(run.token), "sql:other"):
            await own.execute("update counter set value = value + 10")
        with pytest.raises(GateRefused, match="STALE_FENCE"):
            async with fenced_async(own, keeper.adopt(run.token), TARGET):
                await own.execute("update counter set value = 2")

    assert value(connection) == 10
    assert [(note.what, note.run) for note in runs.notes("sql")] == [("sql.refused.stale_fence", run.id)]


def test_with_the_trigger_a_write_that_shows_no_fence_is_refused(connection, runs):
    connection.execute(
        "create trigger fenced before insert or update or delete or truncate on counter "
        f"execute function turnkeeper_require_fence('{TARGET}')"
    )
    run = runs.start()

    with fenced(connection, run, TARGET):
        connection.execute("update counter set value = 1")
    with pytest.raises(psycopg.DatabaseError, match="Only the run that holds"):
        connection.execute("truncate counter")
    with pytest.raises(GateRefused, match="NO_FENCE"), fenced(connection, run, "sql:other"):
        connection.execute("update counter set value = 2")
    with pytest.raises(psycopg.errors.DivisionByZero), fenced(connection, run, TARGET):
        connection.execute("update counter set value = 3; select 1 / 0")

    assert value(connection) == 1


def count_while_workers_freeze(namespace, connection, database, enough):
    """How many updates were lost by the time that `enough(lost, replacements)` holds."""
    command = [sys.executable, str(Path(__file__).with_name("counter.py")), database]
    workers = {
        worker.pid: worker
        for worker in (
            subprocess.Popen(command, env=namespace.environment(), stderr=subprocess.DEVNULL) for _ in "abc"
        )
    }
    chance = random.Random(4)

    def lost():
        return connection.execute("select (select count(*) from additions) - value from counter").fetchone()[
            0
        ]

    try:
        with namespace.connect_sync() as keeper:

            def running():
                return [each.run for each in keeper.dispatches(running=True)]

            def replacements():
                return sum(event.run_ended.end == types_pb2.RUN_END_LOST for event in keeper.events())

            until(lambda: sum(each.worker_count for each in keeper.agents()) == 3)
            deadline = time.monotonic() + 120
            while not enough(lost(), replacements()):
                assert time.monotonic() < deadline
                for _ in range(50 - keeper.agents()[0].pending):
                    keeper.send("counter", "add one")
                time.sleep(chance.uniform(0, 0.1))
                [run] = until(running)
                frozen = workers[int(run.worker.rpartition(":")[2])]
                frozen.send_signal(signal.SIGSTOP)
                until(lambda: run.id not in [each.id for each in running()])  # noqa: B023
                time.sleep(chance.uniform(0.1, 0.3))
                frozen.send_signal(signal.SIGCONT)
                so_far = value(connection)
                until(lambda: value(connection) != so_far)  # noqa: B023
    finally:
        for worker in workers.values():
            worker.kill()
            worker.wait()
    return lost()


def test_workers_that_freeze_at_random_lose_no_update(namespace, connection, database):
    lost = count_while_workers_freeze(namespace, connection, database, lambda lost, replaced: replaced >= 6)

    assert lost == 0 and value(connection) > 0


def test_without_the_fence_the_same_workers_lose_updates_although_they_check_their_tokens(
    namespace, connection, database
):
    connection.execute(NO_FENCING)

    assert count_while_workers_freeze(namespace, connection, database, lambda lost, replaced: lost) > 0
