"""Bodies come back as they were sent, and stay out of the log."""

import random

import grpc
import pytest

import turnkeeper
from tests.server.plain import refused
from turnkeeper import Body

MIB = 1 << 20
BODIES = {
    "empty": b"",
    "NUL": b"before\0after\0",
    "Chinese": "批次丙已完成，请继续。".encode(),
    "invalid UTF-8": b"\xff\xfe\xc3(\xed\xa0\x80",
    "untidy": b"\xef\xbb\xbf  e\xcc\x81 \r\n\n",
    "1 MiB": random.Random(0).randbytes(MIB),
}
each_body = pytest.mark.parametrize("data", BODIES.values(), ids=BODIES)


@each_body
async def test_a_body_comes_back_unchanged_as_message_effect_output_and_result(keeper, data):
    worker = keeper.worker()

    @worker.agent("echo")
    async def echo(run):
        await run.effect("copy", lambda: run.body)
        return await run.effect("copy", lambda: "The stored output is what must come back.")

    async with worker:
        outcome = await keeper.ask("echo", Body.of(data, "application/x-test"))

    assert (outcome.data, outcome.body.content_type) == (data, "application/x-test")
    assert (await keeper.get_dispatch(outcome.dispatch)).message.body.data == data


@each_body
async def test_a_body_comes_back_unchanged_over_plain_grpc_and_from_postgres(plain, data):
    sent = await plain("Send", work={"agent": "echo", "body": {"data": data}}, call={"create_agent": True})
    [run] = (await plain("Poll", lease={"id": "a-plain-lease", "agents": [{"agent": "echo"}]})).orders.runs
    await plain("Complete", token=run.token, body=run.message.body)

    assert (await plain("Wait", dispatch=sent.receipt.dispatch)).receipt.outcome.body.data == data
    stored = [event.position for event in (await plain("ListEvents")).events if event.body_size]
    assert [(await plain("GetBody", ref=ref)).body.data for ref in stored] == [data] * (2 if data else 0)


async def test_one_byte_more_is_refused_with_the_limit_and_the_run_may_still_complete(keeper, plain):
    too_large = {"data": bytes(MIB + 1)}
    with pytest.raises(turnkeeper.TooLarge, match="1,048,576"):
        await keeper.send("echo", too_large["data"], create_agent=True)

    async with keeper.enter("echo") as run:
        effect = await run.begin_effect("copy")
        report = {"effect": effect.id, "state": "EFFECT_STATE_SUCCEEDED", "output": too_large}
        for call in (
            plain("Send", work={"agent": "echo", "body": too_large}),
            plain("FinishEffect", token=run.token, report=report),
            plain("Complete", token=run.token, body=too_large),
        ):
            status = await refused(call)
            assert (status.code, status.reason) == (grpc.StatusCode.INVALID_ARGUMENT, "TOO_LARGE")
            assert "1,048,577" in status.message and "1,048,576" in status.message
        await run.finish_effect(effect, "succeeded")
        await run.complete("Smaller.")

    assert (await keeper.wait(run.dispatch)).outcome.text == "Smaller."
    assert await keeper.dispatches() == []


async def test_neither_a_secret_nor_a_body_is_in_the_log_or_a_refusal(namespace, keeper, plain):
    private, lease = "PRIVATE-WORDS", "a-secret-lease-id"
    await keeper.policy("helper")
    entry = await plain(
        "Enter", work={"agent": "clerk", "body": {"data": private.encode()}}, lease={"id": lease}
    )
    run = keeper.adopt(entry.run.token)
    await run.progress(private)
    await run.effect("pay", lambda: private, target="bank")
    with pytest.raises(ValueError, match=private):
        await run.effect("refund", lambda: int(private))
    await run.spawn("helper", private)
    await keeper.send("clerk", private, if_busy="steer")
    listings = [*await keeper.sessions(), *await keeper.agents(), *await keeper.dispatches(bodies=True)]
    await keeper.cancel(entry.run.id)
    with pytest.raises(turnkeeper.StaleToken) as stale:
        await run.check()
    with pytest.raises(turnkeeper.Stopped):
        await run.fail(private)

    events = await keeper.events()
    assert {"refused", "effect_ended", "late_result"} <= {event.WhichOneof("kind") for event in events}
    log = b"".join(event.SerializeToString() for event in [*events, stale.value.proto])
    log += namespace.server.log.read_bytes()
    assert private.encode() not in log
    for secret in run.token.rpartition(":")[2], lease, namespace.server.key:
        assert secret.encode() not in log + b"".join(each.SerializeToString() for each in listings)
