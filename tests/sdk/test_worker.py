import asyncio
import os
import signal

import pytest

import turnkeeper
from tests.support.waiting import eventually
from turnkeeper.v1 import keeper_pb2, types_pb2


def serving(keeper, handler, **policy):
    worker = keeper.worker()
    worker.agent("agent", **policy)(handler)
    return worker


async def test_a_guarded_turn_is_three_calls(relayed, relay):
    async def handler(run):
        return (await run.effect("effect", lambda: "acted")).text

    async with serving(relayed, handler):
        assert (await relayed.ask("agent", "go", key="k")).text == "acted"
    calls = {
        name: relay.sent.count(name.encode()) for name in ["Send", "BeginEffect", "Complete", "FinishEffect"]
    }
    assert calls == {"Send": 1, "BeginEffect": 1, "Complete": 1, "FinishEffect": 0}


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda: "x" * (1 << 20) + "x", "limit"),
        (object, "not JSON serializable"),
        (lambda: "\ud800", "surrogates"),
        (exit, "SystemExit"),
    ],
)
async def test_an_error_or_a_result_that_cannot_be_stored_fails_the_dispatch(keeper, ending, error):
    async def handler(run):
        return ending()

    async with serving(keeper, handler):
        with pytest.raises(turnkeeper.NotCompleted, match=error) as failure:
            await keeper.ask("agent", "go")
    assert failure.value.outcome.state == "failed"


async def test_a_result_that_the_server_refuses_fails_the_dispatch(keeper):
    async def handler(run):
        return turnkeeper.Body.of("x", "type/" + "x" * 5000)

    async with serving(keeper, handler):
        with pytest.raises(turnkeeper.NotCompleted, match="refused the result"):
            await keeper.ask("agent", "go")


async def test_retry_gets_another_attempt_that_is_told_of_the_first(keeper):
    async def handler(run):
        await run.effect("mail", lambda: f"sent in attempt {run.attempt}")
        if run.attempt == 1:
            raise turnkeeper.Retry
        return run.prompt

    async with serving(keeper, handler, backoff_seconds=0):
        prompt = (await keeper.ask("agent", "go")).text
    assert "attempt 2" in prompt and "> sent in attempt 1" in prompt


async def test_an_answer_that_was_read_inline_does_not_wake_the_asker(keeper):
    wakes = []

    async def handler(run):
        wakes.append(run.wake)
        return (await run.ask("other", "question")).text

    async def other(run):
        return f"{run.provenance.kind} from {run.provenance.source_agent}"

    worker = serving(keeper, handler)
    worker.agent("other")(other)
    async with worker:
        assert (await keeper.ask("agent", "go")).text == "inter_session from agent"
    assert wakes == [0]


async def test_a_stop_cancels_the_handler_and_is_confirmed_only_after_it(keeper):
    steps = []

    async def handler(run):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            steps.append("cleaned up")

    async with serving(keeper, handler):
        receipt = await keeper.send("agent", "go")
        await keeper.wait(receipt, until="consumed")
        stop = (await keeper.cancel(receipt, wait=True)).stops[0]
        assert (stop.end, steps) == (types_pb2.RUN_END_CONFIRMED, ["cleaned up"])


async def test_steers_are_acknowledged_answered_or_queued_again(keeper):
    async def handler(run):
        if run.text != "host":
            return f"ran {run.text}"
        taken, answered, ignored = [await run.next_steer() for _ in range(3)]
        await run.acknowledge(taken)
        await run.answer(answered, "own result")
        assert [steer.dispatch for steer in await run.steers()] == [ignored.dispatch]
        assert await run.next_steer(timeout=0) is None

    async with serving(keeper, handler):
        await keeper.wait(await keeper.send("agent", "host"), until="consumed")
        sent = [await keeper.send("agent", text, if_busy="steer") for text in "abc"]
        receipts = [await keeper.wait(receipt) for receipt in sent]
    assert [(receipt.path, receipt.outcome.text) for receipt in receipts] == [
        ("steered", ""),
        ("steered", "own result"),
        ("requeued", "ran c"),
    ]


async def test_both_runs_of_a_collision_get_a_notice(keeper):
    async with keeper.enter("first", targets="ticket") as first, keeper.enter("second") as second:
        with pytest.raises(turnkeeper.TargetHeld):
            await second.effect("comment", pytest.fail, target="ticket")
        await eventually(lambda: first.notices and second.notices)
        assert "[turnkeeper] Notice" in first.prompt


async def test_a_lost_grant_is_run_once_at_no_cost(keeper, relayed, relay):
    attempts = []

    async def handler(run):
        attempts.append(run.attempt)

    async with serving(relayed, handler, attempts=1):
        relay.lose_answer_with(b"the message")
        await keeper.ask("agent", "the message")
    assert (attempts, relay.answers_lost) == ([1], 1)


async def test_a_grant_repeated_in_an_answer_that_outlived_its_run_is_not_run_again(keeper):
    grants = []

    async def handler(run):
        grants.append(run.proto)

    async with serving(keeper, handler) as worker:
        _, deliver = worker._shift._renewal()  # A renewal that is on its way during the whole run.
        await keeper.ask("agent", "go")
        await eventually(lambda: not worker._shift.runs)
        deliver(keeper_pb2.Orders(runs=grants))
        await keeper.ask("agent", "again")
    assert [grant.message.body.data for grant in grants] == [b"go", b"again"]


async def test_in_doubt_the_handler_is_cancelled_its_result_dropped_and_a_new_lease_taken(
    keeper, relayed, relay
):
    reasons = []

    async def handler(run):
        if run.attempt > 1:
            return "whole"
        try:
            relay.cut()
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            reasons.append(run.stop_reason)
            relay.mend()
            return "half"

    async with serving(relayed, handler, lease_seconds=3, backoff_seconds=0):
        assert (await keeper.ask("agent", "go")).text == "whole"
    assert reasons == ["Its lease is in doubt."]


async def test_shutting_down_frees_the_run_without_waiting_for_the_lease(keeper):
    async def handler(run):
        await asyncio.Event().wait()

    async with serving(keeper, handler, lease_seconds=3600):
        receipt = await keeper.wait(await keeper.send("agent", "go"), until="consumed")
    assert (await keeper.wait(receipt, timeout=0)).state == "pending"
    assert (await keeper.agents())[0].worker_count == 0


async def test_callers_workers_and_watchers_carry_on_through_a_killed_server(own_server):
    started, finish, runs = asyncio.Event(), asyncio.Event(), []

    async def handler(run):
        runs.append(run.text)
        started.set()
        await finish.wait()
        return "kept"

    async def positions_until_finished(keeper):
        seen = []
        async for event in keeper.watch():
            seen.append(event.position)
            if event.HasField("finished"):
                return seen

    async with own_server.default.connect(connect_timeout=0) as keeper, serving(keeper, handler):
        watching = asyncio.create_task(positions_until_finished(keeper))
        asking = asyncio.create_task(keeper.ask("agent", "before"))
        await started.wait()
        own_server.kill()
        finish.set()
        await asyncio.to_thread(own_server.start)
        assert (await asking).text == (await keeper.ask("agent", "after")).text == "kept"
        positions = await watching
    assert runs == ["before", "after"]
    assert positions == list(range(1, len(positions) + 1))


async def test_turns_go_on_through_a_killed_postgres_and_no_effect_is_repeated(own_server):
    acted = []

    async def handler(run):
        if run.text == "10" and "10" not in acted:
            pid = (own_server.home / "embedded-postgres/data/postmaster.pid").read_text().split()[0]
            os.kill(int(pid), signal.SIGQUIT)
        await run.effect("act", lambda: acted.append(run.text))
        return run.text

    texts = [str(n) for n in range(40)]
    async with own_server.default.connect() as keeper, serving(keeper, handler, max_live=4):
        outcomes = await asyncio.gather(*(keeper.ask("agent", text, fork=True) for text in texts))
    assert [outcome.text for outcome in outcomes] == sorted(acted, key=int) == texts
