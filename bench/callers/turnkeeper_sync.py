"""The guarded turn through the sync SDK. Each caller has a thread, and the hand-over to it is timed too."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import turnkeeper.sync
from bench.callers import BODY, RESULT, Turn, run_callers


def handle(run: turnkeeper.sync.Run) -> str:
    return run.effect("effect", lambda: RESULT).text


@asynccontextmanager
async def connect(agents: list[str], address: str) -> AsyncIterator[Turn]:
    with turnkeeper.sync.connect(address) as keeper, ThreadPoolExecutor(len(agents)) as threads:

        async def turn(agent: str, key: str) -> str:
            return await asyncio.wrap_future(threads.submit(lambda: keeper.ask(agent, BODY, key=key).text))

        worker = keeper.worker(capacity=len(agents))
        for agent in agents:
            worker.agent(agent)(handle)
        with worker:
            yield turn


if __name__ == "__main__":
    run_callers(connect)
