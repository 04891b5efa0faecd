"""An agent that has only delegated is not done, and resuming it must not put two executions on its ticket."""

import pytest

import turnkeeper
from tests.incidents.stage import now
from tests.support.waiting import eventually
from turnkeeper.v1 import types_pb2 as pb

TICKET = "jira:OPS-17"


@pytest.fixture
async def delegated(keeper, stage):
    """The background agent has said "completed", and the agent that it started is at work."""
    await stage.serve("background", "nested", "other")
    receipt = await keeper.spawn("background", "Handle OPS-17.", expect=[TICKET])
    run = await stage.run_of("background")
    await run.spawn("nested", "Handle OPS-17.")
    await run.complete("Completed.")
    return receipt, await stage.run_of("nested")


async def test_it_is_waiting_and_its_nested_agent_is_listed(keeper, delegated):
    background, nested = delegated

    receipt = await now(keeper, background)

    assert (receipt.state, receipt.outcome) == ("waiting", None)
    assert [list(blocker.dispatches) for blocker in receipt.blockers] == [[nested.dispatch]]
    children = await keeper.dispatches(parent=background.dispatch)
    assert [child.receipt.dispatch for child in children] == [nested.dispatch]


async def test_a_resume_is_refused_with_the_nested_agents_id(keeper, delegated):
    background, nested = delegated

    with pytest.raises(turnkeeper.Busy, match=nested.dispatch):
        await keeper.resume("background", "Do it yourself.", session=background.session)

    assert len(await keeper.dispatches()) == 2


async def test_a_resume_that_replaces_stops_the_nested_agent_first_and_repeats_none_of_its_effects(
    keeper, stage, delegated
):
    background, nested = delegated
    done = []
    await keeper.adopt(nested.token).effect("comment", lambda: done.append("comment"), target=TICKET)

    resumed = await keeper.resume(
        "background", "Do it yourself.", session=background.session, if_busy="replace"
    )
    run = await stage.run_of("background")
    for key in "comment", "order":
        await run.effect(key, lambda key=key: done.append(key), target=TICKET)
    with pytest.raises(turnkeeper.StaleToken):
        await keeper.adopt(nested.token).effect("order", lambda: done.append("order"), target=TICKET)

    stops = (await now(keeper, resumed)).stops
    assert [(stop.run, stop.end) for stop in stops] == [(nested.id, pb.RUN_END_CONFIRMED)]
    assert done == ["comment", "order"]


async def test_the_second_run_to_touch_the_ticket_is_refused_and_both_are_told(keeper, stage, delegated):
    background, nested = delegated
    comments = []
    await nested.effect("comment", lambda: comments.append("Under warranty."), target=TICKET)
    other = await stage.start("other")

    with pytest.raises(turnkeeper.TargetHeld, match=nested.id):
        await other.effect("comment", lambda: comments.append("Not under warranty."), target=TICKET)

    assert comments == ["Under warranty."]
    await eventually(lambda: nested.notices and other.notices)
    for told in nested, other, await keeper.get_dispatch(background):
        assert [(n.target, n.holder_run, n.refused_run) for n in told.notices] == [
            (TICKET, nested.id, other.id)
        ]
    assert (await now(keeper, background)).state == "waiting"


@pytest.mark.parametrize(("acts", "state"), [(False, "stalled"), (True, "completed")])
async def test_work_that_only_narrates_is_stalled(keeper, stage, delegated, acts, state):
    background, nested = delegated
    if acts:
        await nested.effect("comment", lambda: "Posted.", target=TICKET)
    await nested.complete("I have commented on the ticket.")

    await (await stage.run_of("background")).complete("All done.")

    assert (await keeper.wait(background)).state == state
