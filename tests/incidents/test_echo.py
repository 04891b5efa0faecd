"""An answer reaches its asker by one way only."""

import asyncio

import pytest


@pytest.fixture
async def asker(stage):
    await stage.serve("a", "b", "slack")
    return await stage.start("a")


async def test_the_asked_sees_one_message_and_the_asker_one_answer(stage, asker):
    asking = asyncio.create_task(asker.ask("b", "Which port?"))
    await (await stage.run_of("b")).complete("7411")

    assert (await asking).text == "7411"
    assert await asker.complete() == "completed"
    await stage.assert_nothing_more_runs()


@pytest.mark.parametrize("exchanges", [0, 1, 2, 3])
async def test_there_are_only_as_many_further_exchanges_as_the_send_asked_for(stage, asker, exchanges):
    await asker.send("b", "0", reply="inbox", max_exchanges=exchanges)
    await asker.complete()

    for turn in range(2 + exchanges):
        run = await stage.run_of("ba"[turn % 2])
        assert run.text == str(turn)
        assert run.agent == "b" or run.session == asker.session
        await run.complete(str(turn + 1))

    await stage.assert_nothing_more_runs()


@pytest.mark.parametrize(("verb", "kind"), [("send", "reply"), ("spawn", "child_result")])
async def test_a_childs_result_and_a_standing_sessions_reply_are_different_kinds(stage, asker, verb, kind):
    await getattr(asker, verb)("b", "Go.")
    await asker.complete()
    await (await stage.run_of("b")).complete()

    [outcome] = (await stage.run_of("a")).outcomes

    assert outcome.provenance.kind == kind


async def test_an_announcement_goes_to_the_outside_channel_and_to_neither_session(stage, asker):
    asking = asyncio.create_task(asker.ask("b", "Which port?", announce_to="slack"))
    await (await stage.run_of("b")).complete("7411")
    await asking
    await asker.complete()

    announcement = await stage.run_of("slack")
    await announcement.complete("Posted.")

    assert (announcement.text, announcement.provenance.kind) == ("7411", "announce")
    await stage.assert_nothing_more_runs()
