"""One server for each test process, and a namespace of its own for each test."""

import pytest
from hypothesis import settings

from tests.incidents.stage import Stage
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("shared") / "home") as running:
        yield running


@pytest.fixture
def own_server(tmp_path):
    """For a test that stops, kills or reconfigures its server."""
    with Server(tmp_path / "home") as running:
        yield running


@pytest.fixture
def namespace(server):
    return server.new_namespace()


@pytest.fixture
async def keeper(namespace):
    async with namespace.connect() as connected:
        yield connected


@pytest.fixture
async def stage(keeper):
    async with Stage(keeper) as running:
        yield running
