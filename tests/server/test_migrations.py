"""A database that an earlier version wrote opens whole."""

import gzip

import psycopg
import pytest

from tests.forensics.keep import KEPT
from tests.support.server import Namespace, Server
from turnkeeper import exports
from turnkeeper_server.store import schema


@pytest.fixture
def url(new_database):
    """The kept logs, as the last version with revision 0002 restored them."""
    schema.upgrade(url := new_database(), "0002")
    with psycopg.connect(url) as database:
        database.execute(gzip.decompress((KEPT / "revision-0002.sql.gz").read_bytes()))
    return url


def events_in(export):
    return [event for page in exports.read(export) for event in page.events]


def test_every_event_and_row_of_revision_0002_is_there_after_the_upgrade(url, tmp_path):
    with Server(tmp_path / "home", "--database-url", url) as server:
        for name in ("incidents", "storm"):
            namespace, export = Namespace(server, name), tmp_path / name
            verified = namespace.cli("verify", "--database-url", url)
            assert verified.returncode == 0, verified.stdout + verified.stderr
            assert namespace.cli("log", "--export", str(export)).returncode == 0
            kept = events_in(KEPT / f"0.1.0-{name}.export")
            assert events_in(export)[: len(kept)] == kept
        with Namespace(server, "incidents").connect_sync() as keeper:
            assert keeper.send("payer", "Pay it.", key="invoice-7").fold == "key"


def test_a_server_of_revision_0002_that_still_runs_cannot_add_to_the_upgraded_log(url):
    schema.migrate(url)
    with psycopg.connect(url) as database, pytest.raises(psycopg.errors.UndefinedColumn):
        database.execute("insert into turnkeeper.events (namespace, last, data) values (1, 9999, '')")
