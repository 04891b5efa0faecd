"""Where the console runs, and for how long."""

import asyncio
import json
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.console.viewer import Viewer
from tests.support.server import TURNKEEPER, Server, clean_environment
from tests.support.waiting import eventually, until
from turnkeeper_server.console import standby


def consoles(pid):
    found = []
    for child in psutil.Process(pid).children():
        try:
            found += [child] * ("turnkeeper_server.console.process" in child.cmdline())
        except psutil.Error:
            continue
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def running(*arguments, environment):
    """A command that prints one line of JSON and stays."""
    with subprocess.Popen(
        [TURNKEEPER, *arguments, "--json"], env=environment, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.terminate()


def test_it_starts_at_the_first_visit_comes_back_after_a_crash_and_dies_with_serve(tmp_path):
    traces = {"TURNKEEPER_TRACE_URL": "http://localhost:16686/trace/{trace_id}"}
    with Server(tmp_path / "home", environment=traces) as server, server.default.connect_sync() as keeper:
        assert consoles(server.process.pid) == []
        viewer = Viewer(server.started["console"])
        viewer.sign_in(code=viewer.code)
        sent = keeper.get_dispatch(keeper.send("builder", "Go", key="batch-C", create_agent=True))
        assert (
            f'href="http://localhost:16686/trace/{sent.trace_id}"' in viewer.page("/search", q="batch-C").html
        )

        [first] = consoles(server.process.pid)
        assert server.key not in " ".join([*first.cmdline(), *first.environ().values()])
        first.kill()
        until(lambda: has_ended(first))
        assert viewer.post("/sign-in", code=viewer.code).status == 401
        assert "builder" in viewer.sign_in(key=server.key).page("/").text

        [second] = consoles(server.process.pid)
        server.kill()
        until(lambda: has_ended(second))


async def test_it_leaves_when_nobody_looks_and_remembers_who_was_signed_in(server):
    console = standby.Standby(standby.listen(None, usual=False), server.address, server.key, idle_seconds=1)
    task = asyncio.create_task(console.run())
    try:
        viewer = Viewer(console.link)
        await asyncio.to_thread(viewer.sign_in, code=viewer.code)
        await eventually(lambda: not consoles(None))
        assert "local · operator" in (await asyncio.to_thread(viewer.page, "/")).text
    finally:
        task.cancel()
        await asyncio.wait([task])
    assert not consoles(None)


def test_only_the_usual_server_takes_the_default_port_and_only_if_it_is_free(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setattr(standby, "DEFAULT_PORT", port)
    with (
        standby.listen(None, usual=False) as other,
        standby.listen(None, usual=True) as usual,
        standby.listen(None, usual=True) as late,
    ):
        assert [one.getsockname()[1] == port for one in (other, usual, late)] == [False, True, False]
        with pytest.raises(standby.CannotOpenConsole, match="in use"):
            standby.listen(f"127.0.0.1:{port}", usual=True)


def test_it_can_be_switched_off_and_is_never_served_to_the_network(server, tmp_path):
    with Server(tmp_path / "home", "--console", "off") as quiet:
        assert "console" not in quiet.started
    refused = server.default.cli("serve", "--console", "0.0.0.0:0")
    assert (refused.returncode, "not a loopback address" in refused.stderr) == (2, True)


def test_the_console_command_serves_the_server_and_namespace_of_its_environment(namespace, client):
    client.policy("far-away")
    with running("console", environment=namespace.environment()) as (_, said):
        viewer = Viewer(said["console"])
        assert viewer.post("/sign-in", key=" ").status == 401
        assert "far-away" in viewer.sign_in(code=viewer.code).page("/").text
    assert namespace.cli("console", environment={"TURNKEEPER_KEY": "wrong"}).returncode == 3


def test_demo_keep_leaves_the_five_incidents_open_until_it_is_interrupted():
    with running("demo", "--keep", environment=clean_environment()) as (process, said):
        viewer = Viewer(said["console"])
        timeline = viewer.sign_in(code=viewer.code).page("/timeline").html
        agents = ("programmer", "researcher", "scanner", "reviewer", "investigator", "indexer")
        assert sorted(agents, key=timeline.index) == list(agents)
        assert "Indexing page" in viewer.page("/").text
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert not Path(said["home"]).exists()
