"""Floods, followers that never read, and malformed input."""

import asyncio
import itertools
import random
import resource

import grpc
import psutil
import psycopg
import pytest
from google.protobuf.message_factory import GetMessageClass
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.production.test_access import RPCS, status_of
from tests.server.plain import Plain, refused
from tests.support.server import Server
from tests.support.waiting import eventually
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb
from turnkeeper_server.writer.calls import QUEUED_CALLS

UNARY = sorted(name for name, method in RPCS.items() if not method.server_streaming)
SPARE_BYTES = 512 * 2**20


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """A server that dies, or fails calls, if it takes much more memory than it starts with."""
    with Server(tmp_path_factory.mktemp("capped") / "home") as server:
        if hasattr(resource, "prlimit"):
            cap = psutil.Process(server.process.pid).memory_info().data + SPARE_BYTES
            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield server
        assert server.process.poll() is None


def frame(ids, method, request):
    data = request.SerializeToString()
    return api.BatchRequest(calls=[api.BatchCall(id=id, method=method, request=data) for id in ids])


async def test_past_its_bound_a_queue_refuses_with_a_retry_time_but_takes_renewals(capped):
    namespace = capped.new_namespace()
    async with Plain.of(namespace) as plain:
        run = (await plain("Enter", work={"agent": "clerk"}, lease={"id": "mine"})).run
        with psycopg.connect(capped.database_url) as slow_disk:
            slow_disk.execute(
                "select from turnkeeper.namespaces where name = %s for update", [namespace.name]
            )
            stream = plain.start("Batch")
            await stream.write(frame([0], "Send", api.SendRequest(work={"agent": "clerk"})))
            # The writer takes calls for its next batch too, so the queue is full for good only when the
            # very first call of a later flood is refused.
            for first in itertools.count(1, QUEUED_CALLS):
                await stream.write(frame(range(first, first + QUEUED_CALLS), "Note", api.NoteRequest()))
                await stream.write(frame([10**9 + first], "Nothing", api.NoteRequest()))
                answers = {}
                while 10**9 + first not in answers:
                    answers |= {answer.id: answer.refusal for answer in (await stream.read()).answers}
                if first in answers:
                    break
            refusal = pb.Refusal.FromString(answers[first])
            renewal = plain("Renew", lease={"id": "mine"}, runs=[run.id])
            status = await refused(plain("ListAgents"))
        assert not (await renewal).orders.stops
        stream.cancel()

    assert (refusal.reason, status.reason) == (pb.REASON_OVERLOADED, "OVERLOADED")
    assert status.code == grpc.StatusCode.UNAVAILABLE
    assert refusal.retry_after_seconds == status.refusal.retry_after_seconds > 0


async def test_a_flood_and_followers_that_never_read_cost_no_run_its_lease(capped):
    flooded, quiet = capped.new_namespace(), capped.new_namespace()
    send = api.SendRequest(
        work={"agent": "sink", "fork": True, "labels": {"a": "b" * 500}}, call={"create_agent": True}
    )
    answers = 0

    async def flood():
        nonlocal answers
        stream = plain.start("Batch")
        for first in range(0, 10**9, 2_000):
            await stream.write(frame(range(first, first + 2_000), "Send", send))
            while answers < first - QUEUED_CALLS:
                answered = await stream.read()
                answers += len(answered.answers)

    async with (
        Plain.of(flooded) as plain,
        flooded.connect() as here,
        quiet.connect() as there,
        here.enter("clerk", lease_seconds=8) as beside,
        there.enter("clerk", lease_seconds=8) as apart,
    ):
        with grpc.insecure_channel(capped.address, [("grpc.http2.bdp_probe", 0)]) as channel:
            watch = channel.unary_stream("/turnkeeper.v1.KeeperService/Watch")
            deaf = [watch(b"", metadata=plain.metadata) for _ in range(10)]
            flooding = asyncio.create_task(flood())
            await asyncio.sleep(8.5)  # Longer than a lease.
            await eventually(lambda: answers > 5_000)
            flooding.cancel()
            assert not any(follower.done() for follower in deaf)
        for run in (beside, apart):
            assert (await run.check()).attempt == 1


@pytest.fixture(scope="module")
def target(capped):
    """Calls an RPC with any bytes, beside a run whose ids and token make the bytes more than noise."""
    namespace = capped.new_namespace()
    with (
        grpc.insecure_channel(capped.address) as channel,
        namespace.connect_sync() as keeper,
        keeper.enter("bystander", lease_seconds=600) as bystander,
    ):

        def call(name, data, bearer=capped.key):
            rpc = channel.unary_unary(f"/{RPCS[name].containing_service.full_name}/{name}")
            metadata = [("authorization", f"Bearer {bearer}"), ("turnkeeper-namespace", namespace.name)]
            try:
                rpc(data, metadata=metadata, timeout=30)
            except grpc.RpcError as error:
                return status_of(error)

        call.token = bystander.token
        yield call
        bystander.check()


def is_clear(status):
    return status.reason not in ("", "INTERNAL", "UNAVAILABLE") and status.message.endswith((".", "…"))


def fill(message, seeded, depth=0):
    texts = ["clerk", "a", "d_1", "s_1", "\0", " ", "é" * 300, "*", "tkt:default:a:b", "a=b", "target:%"]
    for field in message.DESCRIPTOR.fields:
        if seeded.random() < 0.4 or (field.message_type and field.message_type.GetOptions().map_entry):
            continue
        held = getattr(message, field.name)
        if field.message_type:
            if depth < 3:
                fill(held.add() if hasattr(held, "add") else held, seeded, depth + 1)
            continue
        values = {
            field.CPPTYPE_STRING: [b"\xff\0"] if field.type == field.TYPE_BYTES else texts,
            field.CPPTYPE_BOOL: [True],
            field.CPPTYPE_DOUBLE: [0.01, -1.0, float("nan")],
        }.get(field.cpp_type, [1, 2, 99, 2**31 - 1])
        value = seeded.choice(values)
        held.append(value) if hasattr(held, "append") else setattr(message, field.name, value)
    return message


@pytest.mark.parametrize("name", UNARY)
def test_a_mangled_request_is_answered_or_clearly_refused(target, name):
    seeded, request_type = random.Random(name), GetMessageClass(RPCS[name].input_type)
    for _ in range(30):
        data = bytearray(fill(request_type(), seeded).SerializeToString())
        for _ in range(seeded.randrange(3)):
            at = seeded.randrange(len(data) + 1)
            data[at : at + seeded.randrange(3)] = seeded.randbytes(seeded.randrange(3))
        if may_wait(request_type, data):
            continue
        status = target(name, bytes(data))
        assert status is None or is_clear(status), (data, status.message)


def may_wait(request_type, data):
    """A sound request that is rightly not answered soon."""
    try:
        request = request_type.FromString(bytes(data))
    except Exception:
        return False
    waits = request_type in (api.EnterRequest, api.PollRequest) or getattr(request, "wait", False)
    waits = waits or (hasattr(request, "work") and request.work.reply == pb.REPLY_INLINE)
    return waits and not 0 < getattr(getattr(request, "call", request), "timeout_seconds", 0) < 1


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_a_mangled_token_is_refused_as_such(target, data):
    start = data.draw(st.integers(0, len(target.token)))
    end = data.draw(st.integers(start, len(target.token)))
    token = target.token[:start] + data.draw(st.text(":.tk_0fd") | st.text()) + target.token[end:]
    if token.strip() in (target.token, ""):
        return

    statuses = [target("Check", api.CheckRequest(token=token).SerializeToString())]
    if token.isascii() and token.isprintable():
        statuses += [target(name, b"", bearer=token) for name in ("ListAgents", "ListEvents", "Renew")]

    for status in statuses:
        assert status.reason in ("BAD_TOKEN", "BAD_KEY") and is_clear(status)


MANY = [""] * 2_000_000


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("Send", {"work": {"agent": "a" * 4_000_000}}),
        ("Send", {"work": {"agent": "a\u0301" * 1_000_000}}),
        ("Send", {"work": {"agent": "a", "body": {"data": bytes(4_000_000)}}}),
        ("Send", {"work": {"agent": "a", "targets": MANY}}),
        ("Renew", {"lease": {"id": "a", "agents": [{}] * 200_000}}),
        ("ListEvents", {"dispatches": MANY}),
        ("CreateKey", {"name": "a", "role": "ROLE_WORKER", "agents": MANY}),
        ("CreateNamespace", {"name": "a" * 4_000_000}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_input_past_a_limit_is_refused_within_the_memory_cap(target, name, fields):
    status = target(name, GetMessageClass(RPCS[name].input_type)(**fields).SerializeToString())

    assert status.reason == "TOO_LARGE"
    assert "the limit is" in status.message


def test_a_request_past_four_mebibytes_is_not_even_read(target):
    assert target("Send", bytes(64 * 2**20)).code == grpc.StatusCode.RESOURCE_EXHAUSTED
