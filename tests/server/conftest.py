import uuid

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.server.plain import Plain


@pytest.fixture
async def plain(namespace):
    async with Plain.of(namespace) as client:
        yield client


@pytest.fixture
def new_database(server):
    """Makes databases in the shared server's Postgres, and returns their URLs."""

    def create(options=""):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(server.database_url, autocommit=True) as postgres:
            postgres.execute(f"create database {name} {options}")
        return make_conninfo(server.database_url, dbname=name)

    return create
