"""`support` hands its ticket to a nested agent and says "Completed". The user sees no change, and acts."""

import asyncio

from turnkeeper import Busy, Keeper, Receipt, Run, TargetHeld

from .incident import Counts, Incident, think, until_idle

_TICKET = "jira:OPS-17"
_LABELS = {"ticket": "OPS-17"}
_TASK = "Handle OPS-17: a disk has failed in db-3."


async def play(keeper: Keeper) -> Counts:
    worker = keeper.worker(name="ops-host")
    nested_is_working, user_has_acted = asyncio.Event(), asyncio.Event()
    comments: list[str] = []
    orders: list[str] = []

    async def handle_the_ticket(run: Run, verdict: str) -> str:
        try:
            await run.effect("comment", lambda: comments.append(verdict), target=_TICKET)
        except TargetHeld:
            return "Another agent has this ticket. I have left it alone."
        await run.effect("order", lambda: orders.append("SSD, 4 TB"), target="erp:purchase-orders")
        return verdict

    @worker.agent("support", max_live=4)
    async def support(run: Run) -> str:
        await think(run, "Reading OPS-17")
        if run.wake:
            return run.outcomes[0].text
        if run.text != _TASK:
            return await handle_the_ticket(run, "Not under warranty. Bought a new disk.")
        await run.spawn("investigator", _TASK, targets=[_TICKET], labels=_LABELS, source_tool="Task")
        return "Completed."

    @worker.agent("investigator")
    async def investigator(run: Run) -> str:
        await think(run, "Checking the warranty of db-3")
        nested_is_working.set()
        await user_has_acted.wait()
        return await handle_the_ticket(run, "Under warranty. Ordered a replacement.")

    async def after_its_turn(receipt: Receipt) -> str:
        while (state := (await keeper.wait(receipt, until="stored")).state) in ("pending", "running"):
            await asyncio.sleep(0.02)
        return state

    async with worker:
        first = await keeper.spawn("support", _TASK, expect=[_TICKET], labels=_LABELS, source_channel="cli")
        status = await after_its_turn(first)
        await nested_is_working.wait()
        nudge = "Nothing has happened on OPS-17. Do it yourself."
        try:
            second = await keeper.resume("support", nudge, session=first.session, labels=_LABELS)
        except Busy:  # This user does not take no for an answer.
            second = await keeper.spawn("support", nudge, labels=_LABELS, source_channel="cli")
        await keeper.wait(second)
        user_has_acted.set()
        await until_idle(keeper, "support", "investigator")
    return {"status shown meanwhile": status, "comments on the ticket": len(comments), "orders": len(orders)}


INCIDENT = Incident(
    "The false completion",
    "an agent delegates, and says that it is done",
    play,
    right={"status shown meanwhile": "waiting", "comments on the ticket": 1, "orders": 1},
)
