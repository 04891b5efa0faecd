"""Chains and trees of work that loop, run away, block themselves or lose their root."""

import asyncio
from contextlib import suppress

import pytest

import turnkeeper
from tests.incidents.stage import now, why
from tests.support.waiting import eventually

REPOSITORY = "git:/srv/repo"


@pytest.mark.parametrize("first", ["spawn", "cancel"])
async def test_no_descendant_survives_a_cancel_that_crosses_a_grandchilds_spawn(keeper, stage, first):
    await stage.serve("parent", "child")
    await keeper.policy("grandchild")
    parent = await stage.start("parent")
    await parent.spawn("child", "Go.")
    child = keeper.adopt((await stage.run_of("child")).token)

    async def spawn():
        with suppress(turnkeeper.StaleToken):
            await child.spawn("grandchild", "Go.")

    if first == "spawn":
        await spawn()
    await asyncio.gather(keeper.cancel(parent.dispatch, wait=True), spawn())

    await stage.serve("grandchild")
    await stage.assert_nothing_more_runs()
    admitted = [event.dispatch for event in await keeper.events() if event.HasField("admitted")]
    assert {(await now(keeper, dispatch)).state for dispatch in admitted} == {"cancelled"}
    assert len(admitted) == 3 or first == "cancel"


async def test_two_agents_that_thank_each_other_are_parked_at_the_budget_until_released(keeper):
    thanks = []
    worker = keeper.worker()

    async def thank(run):
        thanks.append(run.provenance.hops)
        await run.send("b" if run.agent == "a" else "a", "Thank you!", reply="none")

    for agent in "ab":
        worker.agent(agent)(thank)
    async with worker:
        root = await keeper.send("a", "Say thanks.")
        [parked] = await eventually(lambda: keeper.dispatches(parked=True))
        assert thanks == list(range(51))
        assert why(await now(keeper, root)) == {"parked"}

        await keeper.release(parked.receipt.dispatch)
        await eventually(lambda: len(thanks) > 51)


async def test_a_pipeline_of_200_keyed_batches_is_not_taken_for_a_loop(keeper):
    built = []
    worker = keeper.worker()

    @worker.agent("programmer")
    async def programmer(run):
        if (batch := run.json() + 1) <= 200:
            await run.send("builder", batch, key=f"batch-{batch}", reply="none")

    @worker.agent("builder")
    async def builder(run):
        built.append(run.json())
        await run.send("programmer", run.body, reply="none")

    async with worker:
        await keeper.send("programmer", 0)
        await eventually(lambda: len(built) == 200, timeout=120)

    assert built == list(range(1, 201))


@pytest.mark.parametrize(("budget", "policy"), [("max_depth", {}), ("max_per_root", {"max_per_root": 20})])
async def test_a_runaway_tree_is_refused_at_the_budget_and_its_root_can_cancel_all_of_it(
    keeper, budget, policy
):
    refusals = []
    worker = keeper.worker()

    @worker.agent("hydra", max_live=8, **policy)
    async def hydra(run):
        try:
            for head in range(5):
                await run.spawn("hydra", f"Head {head}")
        except turnkeeper.OverBudget as refusal:
            refusals.append(refusal)
            await asyncio.Event().wait()

    async with worker:
        root = await keeper.spawn("hydra", "Grow.")
        await eventually(lambda: len(refusals) == 8)
        tree = await keeper.dispatches()
        cancelled = await keeper.cancel(root, tree=True, wait=True)

        assert cancelled.count == len(tree)
        assert await keeper.dispatches() == []

    assert any(budget in refusal.message for refusal in refusals)
    assert max(event.admitted.depth for event in await keeper.events()) <= 5
    assert len(tree) <= 1 + policy.get("max_per_root", 1000)


async def test_asking_an_agent_that_waits_for_the_asker_is_refused_at_once_with_the_cycle(keeper, stage):
    await stage.serve("a", "b")
    a = await stage.start("a")
    asking = asyncio.create_task(a.ask("b", "Which port?"))
    b = await stage.run_of("b")

    with pytest.raises(turnkeeper.Deadlock) as refused:
        await b.ask("a", "Of which host?")

    assert a.dispatch in refused.value.message
    assert b.dispatch in refused.value.message
    assert len(await keeper.dispatches()) == 2
    await b.complete("7411")
    assert (await asking).text == "7411"


async def test_the_last_parent_of_a_pool_cannot_wait_for_a_child_in_that_pool(keeper, stage):
    await stage.serve("pool", max_live=2)
    one, other = await stage.start("pool", fork=True), await stage.start("pool", fork=True)
    waiting = asyncio.create_task(one.spawn("pool", "Help.", reply="inline"))
    await eventually(lambda: keeper.dispatches(parent=one.dispatch))

    with pytest.raises(turnkeeper.Deadlock, match=other.dispatch):
        await other.spawn("pool", "Help.", reply="inline")

    await other.complete()
    await (await stage.run_of("pool")).complete("Helped.")
    assert (await waiting).outcome.text == "Helped."


async def test_two_agents_in_one_checkout_take_turns_and_one_can_still_ask_the_other(keeper, stage):
    await stage.serve("programmer", "tester", workspace=REPOSITORY)
    programmer = await stage.start("programmer")
    fences = [programmer.holds[REPOSITORY].fence]
    outsider = await keeper.send("tester", "Run the nightly tests.")
    assert why(outsider) == {"target"}

    asking = asyncio.create_task(programmer.ask("tester", "Test my change."))
    tester = await stage.run_of("tester")
    fences.append(tester.holds[REPOSITORY].fence)
    with pytest.raises(turnkeeper.Refused, match=REPOSITORY):
        await programmer.check(REPOSITORY)
    await tester.complete("Green.")
    await asking
    fences.append(programmer.holds[REPOSITORY].fence)

    assert tester.text == "Test my change."
    assert fences[0] < fences[1] < fences[2]
    assert (await now(keeper, outsider)).state == "pending"
    await programmer.complete()
    assert (await stage.run_of("tester")).dispatch == outsider.dispatch
