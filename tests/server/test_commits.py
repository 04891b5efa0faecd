"""No answer is given before its commit is durable, and nothing cuts a commit short.

Postgres is told to wait for a standby that does not exist. That holds each commit at the worst point: on the
local disk, and not yet durable. A cancel there would be answered with success.
"""

import asyncio
from contextlib import closing

import grpc
import psycopg
import pytest

from tests.server.plain import Plain, refused, request_of
from tests.support.server import Server
from tests.support.waiting import eventually, until
from turnkeeper_server.embedded import EmbeddedPostgres
from turnkeeper_server.store import schema

SEND = {"work": {"agent": "echo"}, "call": {"request_id": "once"}}


class Standby:
    def __init__(self, connection):
        self.connection = connection

    def require(self, names):
        self.connection.execute(f"alter system set synchronous_standby_names = '{names}'")
        self.connection.execute("select pg_reload_conf()")

    def go_missing(self):
        self.require("missing")
        until(self._holds_up_commits)

    def _holds_up_commits(self):
        """A reload takes effect a moment after it is asked for."""
        with closing(
            psycopg.connect(self.connection.info.dsn, application_name="probe", autocommit=True)
        ) as probe:
            probe.execute("set synchronous_commit = on")
            probe.pgconn.send_query(b"select pg_logical_emit_message(true, 'probe', '')")

            def is_held():
                return (probe.info.backend_pid,) in self.waiting("probe")

            until(lambda: is_held() or probe.pgconn.consume_input() or not probe.pgconn.is_busy())
            return is_held()

    def waiting(self, application="turnkeeper"):
        held = "select pid from pg_stat_activity where wait_event = 'SyncRep' and application_name = %s"
        return self.connection.execute(held, [application]).fetchall()


@pytest.fixture(scope="module")
def careless(tmp_path_factory):
    """A server on a Postgres whose own settings would answer early, and give up soon."""
    home = tmp_path_factory.mktemp("commits")
    with (
        EmbeddedPostgres(home / "postgres") as postgres,
        psycopg.connect(postgres.url, autocommit=True) as connection,
    ):
        schema.migrate(postgres.url)
        connection.execute("alter database turnkeeper set synchronous_commit = off")
        connection.execute("alter database turnkeeper set statement_timeout = '1s'")
        with Server(home / "home", "--database-url", postgres.url) as server:
            yield server, Standby(connection)


@pytest.fixture
async def stalled(careless):
    server, standby = careless
    async with Plain.of(server.new_namespace()) as plain:
        await plain("SetPolicy", agent="echo")
        try:
            standby.go_missing()
            yield plain, standby
        finally:
            standby.require("")


async def test_neither_a_cancel_a_deadline_nor_a_statement_timeout_reaches_a_commit(stalled):
    plain, standby = stalled
    first = plain("Send", **SEND)
    committing = await eventually(standby.waiting)
    retry, read = plain("Send", **SEND), plain("ListDispatches")

    first.cancel()
    impatient = await refused(plain.start("Send", request_of("Send", **SEND), timeout=1.5))

    assert impatient.code == grpc.StatusCode.DEADLINE_EXCEEDED
    assert standby.waiting() == committing
    assert not (retry.done() or read.done())
    standby.require("")
    assert [each.receipt.dispatch for each in (await read).dispatches] == [(await retry).receipt.dispatch]


async def test_after_a_connection_is_lost_during_a_commit_the_retry_finds_what_it_did(stalled):
    plain, standby = stalled
    first = plain("Send", **SEND)
    [(pid,)] = await eventually(standby.waiting)

    standby.connection.execute("select pg_terminate_backend(%s)", [pid])

    assert (await refused(first)).reason == "UNAVAILABLE"
    # The send is on the local disk only, so the writer that finds it there must not vouch for it yet.
    await eventually(standby.waiting)
    assert (await refused(plain.start("Send", request_of("Send", **SEND), timeout=0.3))).code in (
        grpc.StatusCode.UNAVAILABLE,
        grpc.StatusCode.DEADLINE_EXCEEDED,
    )
    standby.require("")

    async def retried():
        [answer] = await asyncio.gather(plain("Send", **SEND), return_exceptions=True)
        return not isinstance(answer, Exception) and answer.receipt

    receipt = await eventually(retried)
    assert receipt.fold
    assert [each.receipt.dispatch for each in (await plain("ListDispatches")).dispatches] == [
        receipt.dispatch
    ]
