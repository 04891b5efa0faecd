"""Repeats that must be stopped, and repeats that must not."""

import asyncio

import pytest

import turnkeeper


async def test_of_two_clients_that_resume_one_session_one_runs_and_the_other_is_told_by_whom(
    namespace, keeper, stage
):
    await stage.serve("assistant")
    earlier = await stage.start("assistant", session="migration")
    await earlier.complete()

    async with namespace.connect() as other:
        answers = await asyncio.gather(
            keeper.resume("assistant", "Go on.", session="migration", sender="laptop"),
            other.resume("assistant", "Go on.", session="migration", sender="phone"),
            return_exceptions=True,
        )

    run = await stage.run_of("assistant")
    [refusal] = [answer for answer in answers if isinstance(answer, turnkeeper.Busy)]
    assert run.dispatch in refusal.message
    assert run.provenance.source_agent in refusal.message
    await run.complete()
    await stage.assert_nothing_more_runs()


async def test_a_person_who_says_continue_twice_is_heard_twice(keeper, stage):
    await stage.serve("assistant")

    sent = [await keeper.send("assistant", "continue") for _ in range(2)]

    for receipt in sent:
        run = await stage.run_of("assistant")
        assert run.dispatch == receipt.dispatch
        await run.complete()


@pytest.mark.parametrize("key", [None, "deploy"])
async def test_a_failed_call_that_is_tried_again_runs(stage, key):
    await stage.serve("assistant", "deployer")
    assistant = await stage.start("assistant")
    failing = asyncio.create_task(assistant.ask("deployer", "Deploy.", key=key))
    await (await stage.run_of("deployer")).fail("The registry is down.")
    with pytest.raises(turnkeeper.NotCompleted, match="registry is down"):
        await failing

    again = asyncio.create_task(assistant.ask("deployer", "Deploy.", key=key))
    await (await stage.run_of("deployer")).complete("Deployed.")

    assert (await again).text == "Deployed."


async def test_a_timer_that_refuses_runs_one_at_a_time_with_no_backlog_and_again_afterwards(keeper, stage):
    await stage.serve("backup")
    tick = {"sender": "cron", "if_busy": "refuse"}

    for _ in range(2):
        run = await stage.start("backup", **tick)
        for _ in range(2):
            with pytest.raises(turnkeeper.Busy):
                await keeper.send("backup", "Go.", **tick)
        await run.complete()
        await stage.assert_nothing_more_runs()


async def test_a_timer_with_a_key_of_no_ttl_runs_one_at_a_time_with_no_backlog_and_again_afterwards(
    keeper, stage
):
    await stage.serve("backup")
    tick = {"sender": "cron", "key": "nightly", "key_ttl_seconds": 0}

    for _ in range(2):
        run = await stage.start("backup", **tick)
        for _ in range(2):
            assert (await keeper.send("backup", "Go.", **tick)).dispatch == run.dispatch
        await run.complete()
        await stage.assert_nothing_more_runs()


async def test_a_reworded_duplicate_joins_the_first_or_is_refused_with_its_outcome(stage):
    await stage.serve("programmer", "builder")
    programmer = await stage.start("programmer")
    await programmer.send("builder", "Build batch C.", key="batch-C", reply="none")
    builder = await stage.run_of("builder")

    joined = await programmer.send("builder", "Could you start on C?", key="batch-C", reply="none")
    await builder.complete("C is built.")
    with pytest.raises(turnkeeper.KeyUsed) as refused:
        await programmer.send("builder", "C still needs building.", key="batch-C")

    assert (joined.dispatch, joined.fold) == (builder.dispatch, "key")
    assert refused.value.outcome.text == "C is built."
    await programmer.complete()
    await stage.assert_nothing_more_runs()
