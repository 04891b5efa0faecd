import sys

import click
import psutil
import pytest

from bench.measure import measure
from bench.postgres import postmaster
from bench.processes import clean_environment, cpu_seconds, running
from bench.systems import System, turnkeeper
from turnkeeper_server.embedded import EmbeddedPostgres

PARENT_OF_A_BUSY_CHILD = """
import os, pathlib, sys, time
if os.fork() == 0:
    while time.process_time() < 0.3:
        pass
    pathlib.Path(sys.argv[1]).touch()
time.sleep(600)
"""

CALLER_THAT_INSERTS_TWO_ROWS = """
import contextlib, psycopg
from bench.callers import run_callers

@contextlib.asynccontextmanager
async def connect(agents, url, reply):
    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as database:
        async def turn(agent, key):
            await database.execute("insert into turns values (%s), (%s)", [key, key + "+"])
            return reply
        await database.execute("create table if not exists turns (key text primary key)")
        yield turn

run_callers(connect)
"""


def parent_of_a_busy_child(tmp_path):
    return running([sys.executable, "-c", PARENT_OF_A_BUSY_CHILD, tmp_path / "up"], (tmp_path / "up").exists)


@pytest.mark.parametrize("crashed", [False, True])
def test_an_interruption_stops_the_server_and_what_it_started(tmp_path, crashed):
    with pytest.raises(KeyboardInterrupt), parent_of_a_busy_child(tmp_path) as server:
        [child] = server.children()
        if crashed:
            server.kill()
            server.wait()
        raise KeyboardInterrupt
    assert not server.is_running()
    _, alive = psutil.wait_procs([child], timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_cpu_belongs_to_the_nearest_role(tmp_path):
    with parent_of_a_busy_child(tmp_path) as server:
        [database] = server.children()
        whole = cpu_seconds({"server": server})
        split = cpu_seconds({"server": server, "database": database})
    assert split["database"] > 0.25
    assert sum(split.values()) == pytest.approx(whole["server"], abs=0.05)


def test_a_server_that_does_not_start_shows_why(capsys):
    command = [sys.executable, "-c", "raise SystemExit('no room')"]
    with pytest.raises(click.ClickException, match="did not start"), running(command, lambda: False):
        pass
    assert "no room" in capsys.readouterr().err


def test_the_users_own_server_is_never_measured(monkeypatch):
    monkeypatch.setenv("TURNKEEPER_DATABASE_URL", "postgresql:///production")
    assert "TURNKEEPER_DATABASE_URL" not in clean_environment()


def test_storage_is_counted_per_timed_turn_and_a_wrong_reply_gives_no_figure(tmp_path):
    with EmbeddedPostgres(tmp_path) as postgres:

        def replying(reply):
            caller = [sys.executable, "-c", CALLER_THAT_INSERTS_TWO_ROWS, postgres.url, reply]
            return System("", caller, {"database": postmaster(postgres.url)}, postgres.url)

        measurement = measure(replying("done"), callers=3, seconds=0.2)
        with pytest.raises(click.ClickException, match="callers failed"):
            measure(replying("wrong"), callers=3, seconds=0.2)
    assert measurement.storage["turns rows"] == 2
    assert measurement.storage["WAL bytes"] > 0
    assert set(measurement.cpu) == {"total", "caller", "database"}


def test_the_guarded_turn_is_measured_on_a_real_turnkeeper():
    with turnkeeper() as system:
        measurement = measure(system, callers=4, seconds=0.2)
    # Its dispatch, effect, work key and request id. Events share rows.
    assert measurement.storage["projections rows"] == 4
    assert measurement.storage["events rows"] > 0
    assert set(measurement.cpu) == {"total", "caller", "server", "database"}
