"""`planner` asks `researcher` one question, and wants the answer announced in a channel."""

from turnkeeper import Keeper, Run

from .incident import Counts, Incident, think, until_idle

_ANSWER = "Postgres 15 is supported until November 2027."


async def play(keeper: Keeper) -> Counts:
    worker = keeper.worker(name="chat-gateway")
    planner_read: list[str] = []
    researcher_read: list[str] = []

    @worker.agent("planner")
    async def planner(run: Run) -> str:
        planner_read.append(run.text)
        if run.provenance.kind != "user":
            return "Thanks, noted."
        await think(run, "Drafting the upgrade plan")
        answer = await run.ask(
            "researcher",
            "How long is Postgres 15 supported?",
            announce_to="slack",
            labels={"topic": "upgrade"},
            source_tool="sessions_send",
        )
        planner_read.append(answer.text)
        return "We upgrade in the autumn."

    @worker.agent("researcher")
    async def researcher(run: Run) -> str:
        researcher_read.append(run.text)
        await think(run, "Reading the versioning policy")
        return _ANSWER

    @worker.agent("slack")
    async def slack(run: Run) -> None:
        await run.effect("post", lambda: "posted", target="slack:#platform")

    async with worker:
        await keeper.send("planner", "Plan the database upgrade.", source_channel="slack")
        await until_idle(keeper, "planner", "researcher", "slack")
    return {
        "times the answer was read": planner_read.count(_ANSWER),
        "turns spent on the question": len(researcher_read),
    }


INCIDENT = Incident(
    "The echo",
    "one agent asks another one question",
    play,
    right={"times the answer was read": 1, "turns spent on the question": 1},
)
