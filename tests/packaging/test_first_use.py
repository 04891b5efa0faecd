"""The first three commands that a user types, after each way of installing."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.packaging.installing import CLEAN_ENVIRONMENT, LOCK, build, install, run


@contextmanager
def running(*command, env):
    with subprocess.Popen(
        command, env=env, cwd="/", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


def send_once_registered(turnkeeper, worker, env):
    """A send is refused (exit status 3) until the worker has registered its agent."""
    while True:
        assert worker.poll() is None, "the worker exited; its output is below"
        command = [turnkeeper, "send", "echo", "hi", "--wait"]
        sent = subprocess.run(command, env=env, cwd="/", stdout=subprocess.PIPE, text=True, timeout=60)
        if sent.returncode != 3:
            return sent


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_a_fresh_install_serves_works_and_answers(kind, source, tmp_path):
    requirement = f"turnkeeper @ git+{source.as_uri()}" if kind == "git" else build(source, kind, tmp_path)
    programs = install(requirement, tmp_path, "--constraints", LOCK)
    location = run(programs / "python", "-c", "import turnkeeper_server; print(turnkeeper_server.__file__)")
    assert location.startswith(str(tmp_path))
    turnkeeper, home = programs / "turnkeeper", tmp_path / "home"
    env = CLEAN_ENVIRONMENT | {"TURNKEEPER_HOME": str(home)}

    with running(turnkeeper, "serve", "--listen", "127.0.0.1:0", "--json", env=env) as server:
        env["TURNKEEPER_ADDRESS"] = json.loads(server.stdout.readline())["address"]
        with running(turnkeeper, "work", "echo", "--", "cat", env=env) as worker:
            sent = send_once_registered(turnkeeper, worker, env)

    assert (sent.returncode, sent.stdout.splitlines()) == (0, ["hi"])
    assert server.returncode == 0
    assert not list(home.rglob("postmaster.pid"))
