import json
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.gates.runs import Agent, Runs
from tests.support.server import TURNKEEPER


@pytest.fixture
def runs(namespace):
    with Runs(namespace) as made:
        yield made


@pytest.fixture
def agent(namespace):
    """A run of `programmer` in a process of its own, which can be frozen and replaced."""
    with Agent(namespace) as started:
        yield started


@pytest.fixture
def database(server):
    """The URL of a schema that stands for the user's own database."""
    schema = f"user_{uuid.uuid4().hex}"
    with psycopg.connect(server.database_url, autocommit=True) as connection:
        connection.execute(f"create schema {schema}")
    return make_conninfo(server.database_url, options=f"-c search_path={schema}")


@pytest.fixture
def listening(namespace):
    """Starts a command that listens, and returns its URL. It must end cleanly."""

    def end(process):
        process.send_signal(signal.SIGTERM)
        assert process.communicate(timeout=30)[1] == ""
        assert process.returncode == 0

    def start(*arguments):
        command = [TURNKEEPER, *arguments, "--listen", "127.0.0.1:0", "--json"]
        process = subprocess.Popen(
            command, env=namespace.environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        stack.callback(end, process)
        return json.loads(process.stdout.readline())["url"]

    with ExitStack() as stack:
        yield start


@pytest.fixture
def git_environment(tmp_path):
    """Keeps git from the developer's own settings."""
    settings = tmp_path / "gitconfig"
    settings.write_text("[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n")
    return {"GIT_CONFIG_GLOBAL": str(settings), "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C.UTF-8"}


@pytest.fixture
def tool_server():
    return [sys.executable, str(Path(__file__).with_name("tool_server.py"))]
