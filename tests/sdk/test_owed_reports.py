"""What a run reports in the background."""

import asyncio


async def test_acknowledgements_that_complete_has_carried_are_not_sent_after_it(keeper):
    worker = keeper.worker()

    @worker.agent("builder")
    async def builder(run):
        return "built"

    @worker.agent("lead")
    async def lead(run):
        await asyncio.gather(*(run.ask("builder", "Build", key=key) for key in "AB"))
        for _ in range(3):  # Until the first of the two is on its way, and not yet answered.
            await asyncio.sleep(0)

    async with worker:
        await asyncio.gather(*(keeper.ask("builder", "Build", key=key) for key in "AB"))
        await keeper.ask("lead", "Go")
    assert [event.refused.message for event in await keeper.events(topic="refused")] == []
