"""The writer in this process, on a real Postgres, so that the core can be made to fail."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import pytest

from tests.server.plain import Plain, refused
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb
from turnkeeper_server.api.access import Keys
from turnkeeper_server.api.server import Server
from turnkeeper_server.core import machine, views
from turnkeeper_server.core.state import Caller
from turnkeeper_server.store import log, schema
from turnkeeper_server.store.database import Database
from turnkeeper_server.writer.calls import Call
from turnkeeper_server.writer.writers import Writers

OPERATOR = Caller("local", "operator")
SEND = machine.COMMANDS["Send"]


@pytest.fixture
def url(new_database):
    schema.migrate(url := new_database())
    return url


@asynccontextmanager
async def writer_on(url):
    writers = Writers(url)
    try:
        writer = await writers.create("default")
        await writer.loaded.wait()
        yield writer
    finally:
        await writers.stop()


def submit(writer, command, request):
    answered = asyncio.get_running_loop().create_future()
    prepared = command.prepare(OPERATOR, request) if command.prepare else request
    writer.submit(Call(OPERATOR, command, prepared, 0, lambda call, answer: answered.set_result(answer)))
    return answered


def send(writer, key, command=SEND):
    return submit(
        writer, command, api.SendRequest(work={"agent": "echo", "key": key}, call={"create_agent": True})
    )


async def admitted_keys(url, writer):
    database = Database(url, 1)
    try:
        events = await log.events(database, writer.id, 1000)
    finally:
        await database.close()
    assert [event.position for event in events] == list(range(1, len(events) + 1))
    return [event.work.key for event in events if event.KIND == "admitted"]


@pytest.mark.parametrize("after_changing_the_state", [False, True])
async def test_a_command_that_raises_fails_alone_and_leaves_no_trace(url, after_changing_the_state):
    def faulty(state, ticket, request):
        if after_changing_the_state:
            SEND.decide(state, ticket, request)
        raise ZeroDivisionError("the exception's own text")

    async with writer_on(url) as writer:
        before, bad, after = await asyncio.gather(
            send(writer, "before"), send(writer, "bad", SEND._replace(decide=faulty)), send(writer, "after")
        )
        again = await send(writer, "bad")

    assert bad.reason == pb.REASON_INTERNAL
    assert "own text" not in bad.message
    assert [answer.receipt.fold for answer in (before, after, again)] == [pb.FOLD_UNSPECIFIED] * 3
    assert await admitted_keys(url, writer) == ["before", "after", "bad"]


async def test_a_call_whose_answer_raises_among_others_fails_alone(url, monkeypatch):
    receipt = views.receipt

    def faulty(state, ticket, out, d, reader):
        assert d.key != "bad"
        receipt(state, ticket, out, d, reader)

    monkeypatch.setattr(views, "receipt", faulty)
    async with writer_on(url) as writer:
        answers = await asyncio.gather(*(send(writer, key) for key in ("before", "bad", "after")))

    assert [type(answer) for answer in answers] == [api.SendResponse, pb.Refusal, api.SendResponse]
    assert await admitted_keys(url, writer) == ["before", "after"]


@pytest.mark.parametrize("method", ["Send", "Check", "Renew"])
async def test_a_deposed_writer_can_neither_commit_vouch_for_a_token_nor_renew_a_lease(url, method):
    lease = {"id": "the-lease-of-the-run"}
    async with writer_on(url) as old:
        entry = await submit(
            old, machine.COMMANDS["Enter"], api.EnterRequest(work={"agent": "echo"}, lease=lease)
        )
        request = {
            "Send": api.SendRequest(work={"agent": "echo", "key": "late"}),
            "Check": api.CheckRequest(token=entry.run.token),
            "Renew": api.RenewRequest(lease=lease, runs=[entry.run.id]),
        }[method]

        async with writer_on(url):
            answer = await submit(old, machine.COMMANDS[method], request)

    assert answer.reason == pb.REASON_UNAVAILABLE
    assert "late" not in await admitted_keys(url, old)


async def test_a_deposed_writer_that_meets_its_successors_rows_tells_the_caller_to_try_again(url):
    async with writer_on(url) as old, writer_on(url) as new:
        entering = api.EnterRequest(work={"agent": "echo"}, lease={"id": "the-lease-of-the-run"})
        entry = await submit(new, machine.COMMANDS["Enter"], entering)

        answer = await submit(old, machine.COMMANDS["Check"], api.CheckRequest(token=entry.run.token))

    assert answer.reason == pb.REASON_UNAVAILABLE


async def test_the_text_of_an_uncaught_exception_never_reaches_a_client(url, monkeypatch, caplog):
    def faulty(*arguments, **options):
        raise ZeroDivisionError("the exception's own text")

    monkeypatch.setattr(log, "events", faulty)
    server = Server(url, Keys("key"))
    port = server.listen("127.0.0.1:0")
    await server.start()
    try:
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
            plain = Plain(channel, [("authorization", "Bearer key")])
            statuses = [await refused(plain("ListEvents")), await refused(plain("Watch").read())]
    finally:
        await server.stop()

    for status in statuses:
        assert (status.code, status.reason) == (grpc.StatusCode.INTERNAL, "INTERNAL")
        assert "own text" not in status.message
    assert "own text" in caplog.text
