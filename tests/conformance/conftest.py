import fcntl
import os
import shutil

import pytest

from tests.conformance import projects
from tests.conformance.driving import Driver
from tests.conformance.jamming import JammingRelay

# Each client's project, and the command that starts its driver there.
CLIENTS = {
    "python-async": ("python", lambda at: [at / "venv/bin/python", at / "driver.py"]),
    "python-sync": ("python", lambda at: [at / "venv/bin/python", at / "driver.py", "sync"]),
    "typescript": ("typescript", lambda at: ["node", at / "driver.js"]),
    "go": ("go", lambda at: [at / "driver"]),
}


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """Gives the folder of a language's fresh project. The first test process to ask builds it for all."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def built(language):
        folder = shared / f"{language}-project"
        with (shared / f"{language}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / ".built").exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                getattr(projects, language)(folder)
                (folder / ".built").touch()
        return folder

    return built


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture
def start(client, project, namespace, tmp_path):
    """Starts a driver of the client under test. A keyword sets a variable, or with None removes it."""
    language, command = CLIENTS[client]
    drivers = []

    def started(at=namespace, **variables):
        environment = {name: str(value) for name, value in at.environment(**variables).items() if value}
        drivers.append(Driver(command(project(language)), environment, tmp_path / f"driver-{len(drivers)}"))
        return drivers[-1]

    yield started
    ended = [
        (driver.end(), driver.log.read_text()) for driver in drivers if driver.process.returncode is None
    ]
    assert [log for status, log in ended if status] == []


@pytest.fixture
def driver(start):
    return start()


@pytest.fixture
def operator(namespace):
    """The other party, and the witness: a connection that is not under test."""
    with namespace.connect_sync() as connected:
        yield connected


@pytest.fixture
def relay(namespace):
    with JammingRelay(namespace.server.address) as relaying:
        yield relaying


@pytest.fixture
def relayed(relay, start):
    """A driver whose connections the test can break or jam."""
    return start(TURNKEEPER_ADDRESS=relay.address)
