"""What a client with no SDK can rely on: keys, statuses, health and reflection."""

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import turnkeeper
from tests.server.plain import METHODS, refused, request_of
from tests.support.waiting import eventually
from turnkeeper import _endpoint
from turnkeeper.v1 import types_pb2 as pb
from turnkeeper_server.api import server as grpc_server
from turnkeeper_server.api import statuses

Code = grpc.StatusCode


@pytest.mark.parametrize(
    "authorization", [None, "Bearer", "Bearer tkk_wrong", "Basic {key}", "Bearer {key}x"]
)
async def test_no_key_no_access(namespace, plain, authorization):
    shown = [("authorization", authorization.format(key=namespace.server.key))] if authorization else []
    stranger = plain.showing(("turnkeeper-namespace", namespace.name), *shown)

    for name, method in METHODS.items():
        call = stranger.start(name, iter([]) if method.client_streaming else request_of(name))
        status = await refused(call.read() if method.server_streaming else call)
        assert (status.code, status.reason) == (Code.UNAUTHENTICATED, "BAD_KEY"), name
        assert "TURNKEEPER_KEY" in status.message

    assert (await plain("ListEvents")).head == 0


async def test_the_sdk_says_at_once_that_its_key_is_wrong(namespace):
    async with namespace.connect(key="tkk_wrong") as keeper:
        with pytest.raises(turnkeeper.BadKey):
            await keeper.agents()


async def test_a_token_is_credential_enough_for_its_run_and_for_no_more(keeper, plain):
    async with keeper.enter("clerk") as run:
        bearer = plain.showing(("authorization", f"Bearer {run.token}"))

        assert (await plain.showing()("Check", token=run.token)).run == run.id
        assert (await bearer("ListEvents")).events
        assert (await refused(bearer("SetPolicy", agent="clerk"))).code == Code.PERMISSION_DENIED

    assert (await refused(bearer("ListEvents"))).reason == "STALE_TOKEN"


async def test_an_unknown_namespace_is_named(namespace, plain):
    lost = plain.showing(plain.metadata[0], ("turnkeeper-namespace", "nowhere"))

    status = await refused(lost("ListAgents"))

    assert status.code == Code.NOT_FOUND
    assert "nowhere" in status.message


async def test_a_refusal_has_error_info_with_its_reason_and_ids(keeper, plain):
    async with keeper.enter("holder", targets=["jira:OPS-17"]) as holder, keeper.enter("other") as other:
        status = await refused(plain("Check", token=other.token, target="jira:OPS-17", take=True))

    assert status.code == Code.FAILED_PRECONDITION
    assert (status.info.domain, status.info.reason) == ("turnkeeper", "TARGET_HELD")
    assert (status.info.metadata["target"], status.info.metadata["holder"]) == ("jira:OPS-17", holder.id)
    assert (status.refusal.reason, status.refusal.message) == (pb.REASON_TARGET_HELD, status.message)


def test_every_reason_has_a_status():
    assert set(statuses.CODES) == set(pb.Reason.values()) - {pb.REASON_UNSPECIFIED}


async def test_a_refusal_about_long_names_and_much_evidence_still_fits_in_its_status(keeper, plain):
    agent, key, target = ("名" * 169 + suffix for suffix in "akt")
    async with keeper.enter(agent, key=key, targets=[target]) as run, keeper.enter("他" * 170) as other:
        for number in range(100):
            await run.effect(f"{'效' * 169}{number}", lambda: None, target=target)
        # A client drops trailers of 8 to 16 KiB only some of the time.
        for _ in range(20):
            held = await refused(plain("Check", token=other.token, target=target, take=True))
            assert held.reason == "TARGET_HELD", held.message
        await run.complete("r" * 1000)

    for _ in range(20):
        used = await refused(plain("Send", work={"agent": agent, "key": key, "body": {"data": b"Reworded."}}))
        assert used.reason == "KEY_USED", used.message
        assert used.refusal.outcome.body.data == b"r" * 1000


async def test_a_retry_gets_the_first_answer_and_another_payload_under_its_id_is_refused(plain):
    call = {"request_id": "once", "create_agent": True}

    first, retry = [(await plain("Send", work={"agent": "echo"}, call=call)).receipt for _ in range(2)]

    assert (retry.dispatch, retry.fold) == (first.dispatch, pb.FOLD_REQUEST_ID)
    assert (
        await refused(plain("Send", work={"agent": "echo", "key": "k"}, call=call))
    ).reason == "REQUEST_REUSED"


async def test_an_enter_whose_call_is_cancelled_withdraws(keeper, plain):
    async def has_left():
        return len(await keeper.dispatches()) == 1

    async with keeper.enter("clerk"):
        queued = plain("Enter", work={"agent": "clerk"}, lease={"id": "a-long-lease", "term_seconds": 3600})
        async for event in keeper.watch():
            if event.admitted.lease_seconds == 3600:
                break
        queued.cancel()

        await eventually(has_left)


async def test_health_needs_no_key(plain):
    health = health_pb2_grpc.HealthStub(plain.channel)

    for service in "", "turnkeeper.v1.KeeperService":
        answer = await health.Check(health_pb2.HealthCheckRequest(service=service))
        assert answer.status == answer.SERVING


def test_reflection_describes_every_method(server):
    with grpc.insecure_channel(server.address) as channel:
        reflection = ProtoReflectionDescriptorDatabase(channel)
        services = [name for name in reflection.get_services() if name.startswith("turnkeeper.")]
        pool = DescriptorPool(reflection)
        described = {method.name for name in services for method in pool.FindServiceByName(name).methods}

    assert described >= set(METHODS)


def test_both_ends_ping_and_the_server_puts_up_with_the_sdks_pings():
    client, server = dict(_endpoint._CHANNEL_OPTIONS), dict(grpc_server._OPTIONS)

    assert client["grpc.keepalive_time_ms"] > server["grpc.http2.min_ping_interval_without_data_ms"]
    for end in client, server:
        assert end["grpc.keepalive_time_ms"] <= 30_000
        assert end["grpc.keepalive_permit_without_calls"]
        assert end["grpc.http2.max_pings_without_data"] == 0
