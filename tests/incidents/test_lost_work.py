"""Messages and outcomes that runtimes lose, or deliver to the wrong place."""

import asyncio

import pytest

from tests.incidents.stage import Stage, now
from turnkeeper.v1 import keeper_pb2 as api


@pytest.mark.parametrize("first", ["parent", "child"])
@pytest.mark.parametrize("same_instant", [True, False])
async def test_a_child_that_finishes_as_its_parents_run_ends_wakes_it_once(stage, first, same_instant):
    await stage.serve("parent", "child")
    parent = await stage.start("parent")
    await parent.spawn("child", "Go.")
    child = await stage.run_of("child")

    endings = [parent.complete(), child.complete("Found it.")][:: 1 if first == "parent" else -1]
    if same_instant:
        await asyncio.gather(*endings)
    else:
        for ending in endings:
            await ending

    woken = await stage.run_of("parent")
    assert (woken.wake, [outcome.text for outcome in woken.outcomes]) == (1, ["Found it."])
    assert await woken.complete() == "completed"
    await stage.assert_nothing_more_runs()


async def test_a_child_that_finishes_while_the_server_restarts_wakes_its_parent_once(own_server):
    async with own_server.default.connect() as keeper, Stage(keeper) as stage:
        await stage.serve("parent", "child")
        parent = await stage.start("parent")
        await parent.spawn("child", "Go.")
        await parent.complete()
        child = await stage.run_of("child")

        own_server.kill()
        finishing = asyncio.create_task(child.complete("Found it."))
        await asyncio.to_thread(own_server.start)

        assert await finishing == "completed"
        woken = await stage.run_of("parent")
        assert [outcome.text for outcome in woken.outcomes] == ["Found it."]
        await woken.complete()
        await stage.assert_nothing_more_runs()


async def test_three_children_that_finish_together_make_one_wake_with_three_outcomes(stage):
    await stage.serve("parent", "child", max_live=3)
    parent = await stage.start("parent")
    for name in "abc":
        await parent.spawn("child", name)
    await parent.complete()
    children = [await stage.run_of("child") for _ in "abc"]

    await asyncio.gather(*(child.complete(child.text.upper()) for child in reversed(children)))

    woken = await stage.run_of("parent")
    assert [outcome.text for outcome in woken.outcomes] == ["A", "B", "C"]
    await woken.complete()
    await stage.assert_nothing_more_runs()


@pytest.mark.parametrize("if_busy", ["queue", "steer"])
async def test_three_messages_that_arrive_during_one_turn_are_all_read_in_order(keeper, stage, if_busy):
    await stage.serve("assistant")
    run = await stage.start("assistant")
    for text in "abc":
        await keeper.send("assistant", text, if_busy=if_busy)

    for text in "abc":
        await run.complete()
        run = await stage.run_of("assistant")
        assert run.text == text


async def test_a_late_reply_never_enters_the_fresh_session(keeper, stage):
    await stage.serve("assistant", "researcher")
    old = await stage.start("assistant")
    asked = await old.send("researcher", "Look it up.", reply="inbox", steer_reply=True)
    await old.complete()
    researcher = await stage.run_of("researcher")
    await keeper.close(old.session)
    fresh = await stage.start("assistant", "New topic.")

    await researcher.complete("About the old topic.")

    assert fresh.session != old.session
    assert [each.receipt.dispatch for each in await keeper.dispatches(session=fresh.session)] == [
        fresh.dispatch
    ]
    assert (await now(keeper, asked)).outcome.text == "About the old topic."
    await fresh.complete()
    await stage.assert_nothing_more_runs()


async def test_a_grant_that_never_reached_its_worker_is_offered_again_and_uses_no_attempt(keeper):
    await keeper.policy("builder", attempts=1)
    sent = await keeper.send("builder", "Go.")
    lease = api.Lease(id="a-lease-that-is-renewed", agents=[api.Offer(agent="builder")])
    [lost] = (await keeper.call(api.PollRequest(lease=lease))).orders.runs

    [again] = (await keeper.call(api.RenewRequest(lease=lease, runs=[]))).orders.runs

    assert (again.id, again.attempt) == (lost.id, 1)
    await keeper.adopt(again.token).complete("Built.")
    assert (await keeper.wait(sent)).outcome.text == "Built."
