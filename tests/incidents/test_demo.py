"""`turnkeeper demo`."""

import dataclasses
import json
import signal
import socket
import subprocess

import psutil
import pytest
from click.testing import CliRunner

import turnkeeper_server.demo
from tests.support.server import TURNKEEPER, clean_environment
from tests.support.waiting import until
from turnkeeper_server.commands.demo import demo
from turnkeeper_server.demo import INCIDENTS, echo, uncoordinated

each_incident = pytest.mark.parametrize("incident", INCIDENTS, ids=lambda incident: incident.name)


@pytest.fixture
def scratch(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    return folder


@each_incident
async def test_without_coordination_every_count_of_an_incident_is_wrong(incident):
    counts = await incident.play(uncoordinated())

    assert counts.keys() == incident.right.keys()
    assert not counts.items() & incident.right.items()


@each_incident
async def test_an_incident_can_be_played_twice_on_one_connection_and_leaves_nothing_open(keeper, incident):
    assert await incident.play(keeper) == incident.right
    assert await incident.play(keeper) == incident.right
    assert await keeper.dispatches() == []


def test_the_demo_holds_and_touches_nothing_that_the_environment_names(tmp_path, scratch):
    with socket.create_server(("127.0.0.1", 0)) as users_server:
        address = f"127.0.0.1:{users_server.getsockname()[1]}"
        environment = clean_environment(
            TMPDIR=str(scratch),
            TURNKEEPER_HOME=str(tmp_path / "home"),
            TURNKEEPER_ADDRESS=address,
            TURNKEEPER_DATABASE_URL=f"postgresql://{address}/theirs",
            TURNKEEPER_NAMESPACE="theirs",
            TURNKEEPER_KEY="theirs",
            TURNKEEPER_TOKEN="theirs",
            TURNKEEPER_TLS_CA=str(tmp_path / "theirs.pem"),
        )
        played = subprocess.run([TURNKEEPER, "demo", "--json"], env=environment, capture_output=True)

        users_server.setblocking(False)
        with pytest.raises(BlockingIOError):
            users_server.accept()
    assert (played.returncode, played.stderr) == (0, b"")
    report = json.loads(played.stdout)
    assert report["held"]
    assert [each["turnkeeper"] for each in report["incidents"]] == [each.right for each in INCIDENTS]
    assert not (tmp_path / "home").exists()
    assert list(scratch.iterdir()) == []


def test_the_demo_prints_what_it_counted_and_exits_1_if_a_guarded_half_does_not_hold(monkeypatch):
    unguarded = dataclasses.replace(echo.INCIDENT, play=lambda keeper: echo.play(uncoordinated()))
    monkeypatch.setattr(turnkeeper_server.demo, "INCIDENTS", [echo.INCIDENT, unguarded])
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)

    played = CliRunner().invoke(demo)

    assert played.exit_code == 1
    lines = [" ".join(line.split()) for line in played.output.splitlines()]
    assert "times the answer was read 3 1" in lines
    assert "times the answer was read 3 3 WRONG: should be 1" in lines
    assert lines[-1] == "Incidents that happened 2 of 2 1 of 2"


def test_a_demo_that_is_terminated_takes_its_server_and_its_folder_with_it(scratch):
    environment = clean_environment(TMPDIR=str(scratch))
    with subprocess.Popen([TURNKEEPER, "demo"], env=environment, stdout=subprocess.PIPE) as playing:
        next(line for line in playing.stdout if line.startswith(b"Shadow instances"))
        started = psutil.Process(playing.pid).children(recursive=True)
        playing.terminate()

    assert started
    until(lambda: not any(process.is_running() for process in started))
    assert list(scratch.iterdir()) == []
