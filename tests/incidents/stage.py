"""A real worker whose runs the test plays by hand, so that each race falls the same way every time."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack

from tests.support.waiting import PATIENCE
from turnkeeper.v1 import types_pb2 as pb


class Stage:
    def __init__(self, keeper):
        self._keeper = keeper
        self._granted = defaultdict(asyncio.Queue)
        self._over = asyncio.Event()
        self._workers = AsyncExitStack()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *raised):
        self._over.set()
        await self._workers.aclose()

    async def serve(self, *agents, **policy):
        """Starts one more worker."""
        worker = self._keeper.worker()
        for agent in agents:
            worker.agent(agent, **policy)(self._hand_to_test)
        await self._workers.enter_async_context(worker)

    async def _hand_to_test(self, run):
        self._granted[run.agent].put_nowait(run)
        await self._over.wait()

    async def run_of(self, agent):
        """The agent's next run. End it with `complete` or `fail`."""
        return await asyncio.wait_for(self._granted[agent].get(), PATIENCE)

    async def start(self, agent, body="Go.", **options):
        """The run of a person's message."""
        receipt = await self._keeper.send(agent, body, **options)
        run = await self.run_of(agent)
        assert run.dispatch == receipt.dispatch
        return run

    async def assert_nothing_more_runs(self):
        """Work is admitted in the commit of its cause, so with nothing unfinished, nothing can follow."""
        assert await self._keeper.dispatches() == []
        assert all(queue.empty() for queue in self._granted.values())


async def now(keeper, dispatch):
    """The dispatch's receipt as it stands."""
    return await keeper.wait(dispatch, until="stored")


def why(receipt):
    return {pb.BlockerKind.Name(each.kind).removeprefix("BLOCKER_KIND_").lower() for each in receipt.blockers}
