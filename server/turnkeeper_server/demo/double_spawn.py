"""An orchestrator's client repeats a create-agent call. Nothing but its content marks it as a repeat."""

import asyncio

from turnkeeper import Keeper, Receipt, Run

from .incident import Counts, Incident, think, until_idle

_REPEAT_AFTER_SECONDS = 0.9


async def play(keeper: Keeper) -> Counts:
    worker = keeper.worker(name="review-pool")
    repeated = asyncio.Event()
    prompts: list[str] = []
    reviews: list[str] = []

    @worker.agent("reviewer", max_live=8)
    async def reviewer(run: Run) -> str:
        prompts.append(run.text)
        await think(run, "Reading the diff: 14 files")
        await repeated.wait()
        await run.effect("review", lambda: reviews.append("Approved"), target="github:storefront/pull/482")
        return "Approved, with two remarks."

    async def create_agent() -> Receipt:
        return await keeper.spawn(
            "reviewer",
            "Review pull request 482.",
            sender="orchestrator",
            labels={"pull": "482"},
            source_channel="mcp",
            source_tool="create_agent",
        )

    async with worker:
        await create_agent()
        await asyncio.sleep(_REPEAT_AFTER_SECONDS)
        await create_agent()
        repeated.set()
        await until_idle(keeper, "reviewer")
    return {"children started": len(prompts), "reviews posted": len(reviews)}


INCIDENT = Incident(
    "The double spawn",
    f"a client repeats its call {_REPEAT_AFTER_SECONDS} s later",
    play,
    right={"children started": 1, "reviews posted": 1},
)
