"""`builder` reports to `programmer`, naming no session, and `programmer` hands out the next batch."""

import asyncio

from turnkeeper import Keeper, Run

from .incident import Counts, Incident, think, until_idle

_REPOSITORY = "git:/srv/storefront"
_PLAN = "CDE"


async def play(keeper: Keeper) -> Counts:
    worker = keeper.worker(name="build-host")
    # The programmer's notes in its workspace: each batch that it has handed out, and whether that is done.
    notes: dict[str, bool] = {}
    built: list[str] = []
    commits: list[str] = []
    sessions: set[str] = set()
    live = most_live = 0

    @worker.agent("builder", key_ttl_seconds=0)
    async def builder(run: Run) -> str:
        if run.provenance.kind == "user":
            finished = ["A1", "A2", "B1", "B2"]
        else:
            finished = [run.text.split()[-1]]
            built.extend(finished)
            await think(run, f"Compiling batch {finished[0]}")
        await asyncio.gather(*(report(run, batch) for batch in finished))
        return f"Reported {', '.join(finished)}."

    async def report(run: Run, batch: str) -> None:
        await run.send(
            "programmer",
            f"Finished batch {batch}",
            reply="none",
            labels={"batch": batch},
            source_tool="chat_with_agent",
        )

    @worker.agent("programmer", workspace=_REPOSITORY)
    async def programmer(run: Run) -> str:
        nonlocal live, most_live
        live += 1
        most_live = max(most_live, live)
        sessions.add(run.session)
        try:
            return await advance_the_plan(run, run.text.split()[-1])
        finally:
            live -= 1

    async def advance_the_plan(run: Run, finished: str) -> str:
        if finished in notes:
            notes[finished] = True
            await run.effect(f"merge-{finished}", lambda: commits.append(finished), target=_REPOSITORY)
        batch = next((batch for batch in _PLAN if batch not in notes), None)
        if batch is None or not all(notes.values()):
            return "Nothing to hand out."
        await think(run, f"Writing the brief for batch {batch}")
        await run.send(
            "builder", f"Build batch {batch}", key=f"batch-{batch}", reply="none", labels={"batch": batch}
        )
        notes[batch] = False
        return f"Handed out batch {batch}."

    async with worker:
        await keeper.send("builder", "Tell programmer what you have finished.", source_channel="console")
        await until_idle(keeper, "builder", "programmer")
    return {
        "programmers live at once": most_live,
        "programmer sessions": len(sessions),
        "batches built": "".join(built),
        "commits": len(commits),
    }


INCIDENT = Incident(
    "Shadow instances",
    "four reports reach one agent at once",
    play,
    right={"programmers live at once": 1, "programmer sessions": 1, "batches built": "CDE", "commits": 3},
)
