"""An ask with a work key, and a handler with one effect, through the public SDK."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import turnkeeper
from bench.callers import BODY, RESULT, Turn, run_callers


async def act(effect: object) -> str:
    return RESULT


async def handle(run: turnkeeper.Run) -> str:
    return (await run.effect("effect", act)).text


@asynccontextmanager
async def connect(agents: list[str], address: str) -> AsyncIterator[Turn]:
    async with turnkeeper.connect(address) as keeper:

        async def turn(agent: str, key: str) -> str:
            return (await keeper.ask(agent, BODY, key=key)).text

        worker = keeper.worker(capacity=len(agents))
        for agent in agents:
            worker.agent(agent)(handle)
        async with worker:
            yield turn


if __name__ == "__main__":
    run_callers(connect)
