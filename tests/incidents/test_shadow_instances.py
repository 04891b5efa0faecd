"""Reports that name no session must not each start another instance of their reader."""

import asyncio

import pytest

import turnkeeper
from tests.incidents.stage import now, why
from turnkeeper.v1 import types_pb2 as pb

REPOSITORY = "git:/srv/repo"


async def test_four_reports_at_once_are_read_in_one_session_one_at_a_time_and_in_order(keeper, stage):
    await stage.serve("programmer")
    await stage.serve("programmer", "builder")
    builder = await stage.start("builder")

    sent = await asyncio.gather(*(builder.send("programmer", f"Batch {n}", reply="none") for n in range(4)))

    assert len({receipt.session for receipt in sent}) == 1
    for receipt in sorted(sent, key=lambda receipt: receipt.dispatch):
        run = await stage.run_of("programmer")
        assert run.dispatch == receipt.dispatch
        assert (await keeper.agents("programmer"))[0].live_runs == 1
        await run.complete()


async def test_batches_that_every_report_hands_out_are_built_once_each_and_in_order(keeper, stage):
    built = []
    worker = keeper.worker()
    await stage.serve("builder", max_live=3)

    @worker.agent("programmer")
    async def programmer(run):
        for earlier, batch in (None, "C"), ("C", "D"), ("D", "E"):
            after = earlier and f"batch-{earlier}"
            await run.send("builder", batch, key=f"batch-{batch}", after=after, fork=True, reply="none")

    async with worker:
        await asyncio.gather(*(keeper.ask("programmer", f"Report {n}", sender="builder") for n in range(4)))
    for _ in "CDE":
        run = await stage.run_of("builder")
        assert (await keeper.agents("builder"))[0].live_runs == 1
        built.append(run.text)
        await run.complete()

    assert built == ["C", "D", "E"]
    await stage.assert_nothing_more_runs()


@pytest.mark.parametrize(
    ("verb", "options"), [("send", {"fork": True}), ("send", {"session": "b"}), ("spawn", {})]
)
async def test_another_conversation_is_not_another_instance(keeper, stage, verb, options):
    await stage.serve("programmer")
    first = await stage.start("programmer", sender="builder")

    second = await getattr(keeper, verb)("programmer", "Meanwhile", sender="builder", **options)

    assert second.session != first.session
    assert (second.state, why(second)) == ("pending", {"slot"})
    await first.complete()
    assert (await stage.run_of("programmer")).dispatch == second.dispatch


async def test_a_commit_without_a_live_token_is_refused(keeper, stage):
    commits = []
    await stage.serve("programmer", workspace=REPOSITORY)
    run = await stage.start("programmer")
    shadow = keeper.adopt(run.token)
    await shadow.effect("first", lambda: commits.append("first"), target=REPOSITORY)
    await run.complete()

    with pytest.raises(turnkeeper.StaleToken):
        await shadow.effect("second", lambda: commits.append("second"), target=REPOSITORY)

    assert commits == ["first"]


async def test_a_session_that_an_agent_made_is_labelled_shows_its_progress_and_can_be_closed(keeper, stage):
    await stage.serve("builder", "programmer")
    builder = await stage.start("builder")
    sent = await builder.send("programmer", "Batch C is done", reply="none")
    run = await stage.run_of("programmer")
    await run.progress("Reviewing batch C")

    [session] = await keeper.sessions("programmer")
    closed = await keeper.close(session.id, wait=True)

    assert (session.origin, session.made_by) == (pb.ORIGIN_INTER_SESSION, "builder")
    assert session.run.progress == "Reviewing batch C"
    assert [stop.end for stop in closed.stops] == [pb.RUN_END_CONFIRMED]
    assert (await now(keeper, sent)).state == "cancelled"
