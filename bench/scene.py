"""A server in use, with a history and a busy present, at any scale."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from anyio.from_thread import start_blocking_portal

import turnkeeper
import turnkeeper.sync
from bench.processes import free_addresses, scratch_folder
from bench.server import Server, running_turnkeeper
from bench.shapes import each, echo

# What a scene has at a scale of 1.
USUAL = {
    "finished turns": 15_000,
    "sessions": 1_000,
    "agents": 20,
    "pending dispatches": 500,
    "live runs": 20,
    "children of one run": 30,
    "unknown effects": 10,
}
# The agent whose run makes the timed calls, one that answers with what it was sent, one that has no worker,
# and one that spawns as many children for that one as its message says.
CALLER, ECHO, AWAY, BRANCH = "caller", "echo", "away", "branch"
MESSAGE = "Review the change, run the tests that it touches, and say what you would do differently. " * 4


@dataclass
class Scene:
    scale: float
    server: Server
    console: str
    folder: Path
    keeper: turnkeeper.sync.Keeper
    # Ids of things in the scene, by what they are.
    ids: dict[str, str]
    run: turnkeeper.sync.Run = field(init=False)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def fresh(self, prefix: str) -> str:
        return f"{prefix}-{next(self._numbers)}"

    @contextmanager
    def new_run(self) -> Iterator[None]:
        """So that what one measurement's run has sent or held does not weigh on the next."""
        with self.keeper.enter(CALLER, child=True) as self.run:
            yield
            self.run.fail("The measurement is over.")


def scaled(size: int, scale: float) -> int:
    return max(1, round(size * scale))


@contextmanager
def staged(scale: float) -> Iterator[Scene]:
    [console] = free_addresses(1)
    counts = {name: scaled(size, scale) for name, size in USUAL.items()}
    with (
        running_turnkeeper("--console", console) as server,
        scratch_folder() as folder,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(_in_use(server, counts)) as ids,
        server.connect_sync() as keeper,
    ):
        yield Scene(scale, server, console, folder, keeper, ids)


@asynccontextmanager
async def _in_use(server: Server, counts: dict[str, int]) -> AsyncIterator[dict[str, str]]:
    async with server.connect() as keeper:
        await _make_history(keeper, counts)
        await keeper.policy(AWAY)
        await each(counts["pending dispatches"], lambda n: keeper.send(AWAY, MESSAGE, session=f"s{n % 20}"))
        worker = keeper.worker()
        worker.agent(ECHO)(echo)
        worker.agent(BRANCH)(_branch)
        worker.agent("pool", max_live=counts["live runs"])(_stay)
        async with worker:
            async with keeper.enter("lead", MESSAGE) as lead:
                await each(counts["children of one run"], lambda n: lead.spawn("pool", n, reply="none"))
            [queued] = await keeper.dispatches(AWAY, limit=1)
            [effect] = await keeper.effects(limit=1)
            [last] = await keeper.events(limit=1, newest_first=True)
            yield {
                "old_session": (await keeper.get_dispatch("job-0", agent="agent-0")).receipt.session,
                "busy_session": queued.receipt.session,
                "tree": lead.dispatch,
                "effect": effect.id,
                "halfway": str(last.position // 2),
            }


async def _make_history(keeper: turnkeeper.Keeper, counts: dict[str, int]) -> None:
    async def turn(run: turnkeeper.Run) -> str:
        await run.effect("push", lambda: "pushed", target=f"git:/srv/{run.agent}")
        return "Looks right."

    async def ask(number: int) -> None:
        slot = number % counts["sessions"]
        agent = f"agent-{slot % counts['agents']}"
        await keeper.ask(agent, MESSAGE, session=f"talk-{slot}", key=f"job-{number}")

    for _ in range(counts["unknown effects"]):
        async with keeper.enter("billing", MESSAGE) as run:
            await run.finish_effect(await run.begin_effect("refund"), "unknown")
            await run.fail("The provider did not answer.")
    worker = keeper.worker()
    for number in range(counts["agents"]):
        worker.agent(f"agent-{number}")(turn)
    async with worker:
        await each(counts["finished turns"], ask)


async def _branch(run: turnkeeper.Run) -> None:
    await each(int(run.text), lambda n: run.spawn(AWAY, n))


async def _stay(run: turnkeeper.Run) -> None:
    await run.progress("Reading the diff")
    await asyncio.Event().wait()
