import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from faults.network import Network
from tests.production.fleet import Fleet
from tests.support.server import Server


@pytest.fixture
def network():
    with Network() as wires:
        yield wires


@pytest.fixture
def start_fleet(server, tmp_path):
    """Starts servers all at once, on an empty database unless one is given."""

    def start(count, *options, url=None):
        if url is None:
            name = f"test_{uuid.uuid4().hex}"
            with psycopg.connect(server.database_url, autocommit=True) as postgres:
                postgres.execute(f"create database {name}")
            url = make_conninfo(server.database_url, dbname=name)
        servers = [
            Server(tmp_path / uuid.uuid4().hex[:6], "--database-url", url, *options) for _ in range(count)
        ]
        with ThreadPoolExecutor() as pool:
            list(pool.map(stack.enter_context, servers))
        return Fleet(servers)

    with ExitStack() as stack:
        yield start
