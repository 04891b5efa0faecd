"""Batch carries the unary calls, and has no meaning of its own."""

import grpc
import pytest

from tests.server.plain import refused, request_of
from tests.support.waiting import eventually
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb


def call(id, method, /, **fields):
    return api.BatchCall(id=id, method=method, request=request_of(method, **fields).SerializeToString())


def frame(*calls):
    return api.BatchRequest(calls=calls)


async def answers(batch, count):
    found = {}
    while len(found) < count:
        for answer in (await batch.read()).answers:
            assert found.setdefault(answer.id, answer) is answer
    return found


@pytest.fixture
async def pending(keeper):
    return (await keeper.send("clerk", "Go.", create_agent=True)).dispatch


@pytest.fixture
async def batch(plain):
    return plain.start("Batch")


async def test_an_answer_and_a_refusal_are_those_of_the_unary_call(plain, batch, pending):
    await batch.write(
        frame(call(0, "GetDispatch", dispatch=pending), call(2**64 - 1, "Send", work={"agent": "clark"}))
    )

    found = await answers(batch, 2)

    assert api.GetDispatchResponse.FromString(found[0].response) == await plain(
        "GetDispatch", dispatch=pending
    )
    unary = await refused(plain("Send", work={"agent": "clark"}))
    assert pb.Refusal.FromString(found[2**64 - 1].refusal) == unary.refusal


async def test_a_call_that_waits_holds_up_no_other_and_an_answered_id_is_free_again(batch, pending):
    await batch.write(frame(call(1, "Wait", dispatch=pending), call(2, "ListAgents")))
    assert set(await answers(batch, 1)) == {2}

    await batch.write(frame())
    await batch.write(frame(call(2, "Cancel", id=pending)))

    waited = api.WaitResponse.FromString((await answers(batch, 2))[1].response)
    assert waited.receipt.state == pb.DISPATCH_STATE_CANCELLED


@pytest.mark.parametrize(
    "bad",
    [{"method": "Sned"}, {"method": "Watch"}, {"method": "Batch"}, {"method": "Send", "request": b"\xff"}],
    ids=str,
)
async def test_a_call_that_makes_no_sense_is_refused_alone(batch, bad):
    await batch.write(frame(api.BatchCall(id=1, **bad), call(2, "ListAgents")))

    found = await answers(batch, 2)

    assert pb.Refusal.FromString(found[1].refusal).reason == pb.REASON_INVALID
    assert not found[2].refusal


async def test_an_interrupted_call_is_never_answered_not_even_under_its_reused_id(batch, pending):
    interrupt = [api.BatchCall(id=1), api.BatchCall(id=2), api.BatchCall(id=99)]
    await batch.write(frame(call(1, "Wait", dispatch=pending), call(2, "ListEvents"), *interrupt))
    await batch.write(frame(call(1, "Cancel", id=pending)))
    await batch.done_writing()

    [answer] = [answer async for response in batch for answer in response.answers]

    assert api.CancelResponse.FromString(answer.response).dispatches == [pending]


async def test_a_stream_whose_client_has_said_all_ends_after_its_last_answer(keeper, batch, pending):
    await batch.write(frame(call(1, "Wait", dispatch=pending)))
    await batch.done_writing()

    await keeper.cancel(pending)

    assert [answer.id async for response in batch for answer in response.answers] == [1]
    assert await batch.code() == grpc.StatusCode.OK


async def test_the_id_of_an_open_call_cannot_be_used_again(batch, pending):
    await batch.write(frame(call(1, "Wait", dispatch=pending), call(1, "ListAgents")))

    assert (await refused(batch.read())).reason == "INVALID"


async def test_bytes_that_are_no_frame_end_the_stream_with_the_cause(batch):
    await batch.write(b"\xff\xff\xff")

    assert "BatchRequest" in (await refused(batch.read())).message


@pytest.mark.parametrize("how", ["interrupted", "stream cancelled"])
async def test_an_enter_that_is_given_up_withdraws(keeper, batch, how):
    async def unfinished(count):
        return len(await keeper.dispatches()) == count

    async with keeper.enter("clerk"):
        lease = {"id": "a-long-lease", "term_seconds": 3600}
        await batch.write(frame(call(1, "Enter", work={"agent": "clerk"}, lease=lease)))
        await eventually(lambda: unfinished(2))

        if how == "interrupted":
            await batch.write(frame(api.BatchCall(id=1)))
        else:
            batch.cancel()

        await eventually(lambda: unfinished(1))


async def test_large_answers_are_spread_over_frames_and_wait_for_a_slow_reader(keeper, batch):
    sent = await keeper.send("clerk", bytes(1 << 20), create_agent=True)
    await batch.write(frame(*(call(id, "GetDispatch", dispatch=sent.dispatch) for id in range(60))))
    await batch.write(frame(call(60, "ListAgents")))

    assert await keeper.agents()

    assert set(await answers(batch, 61)) == set(range(61))
