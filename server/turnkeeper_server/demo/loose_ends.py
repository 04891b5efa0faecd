"""For `demo --keep`. The incidents all end well, so this leaves something to watch, stop and resolve."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from turnkeeper import Keeper, Run

_SECONDS_A_PAGE = 1.0


@asynccontextmanager
async def left_open(keeper: Keeper) -> AsyncIterator[None]:
    worker = keeper.worker(name="back-office")

    @worker.agent("indexer", workspace="search:handbook")
    async def indexer(run: Run) -> None:
        for page in itertools.count(1):
            await run.progress(f"Indexing page {page}")
            await asyncio.sleep(_SECONDS_A_PAGE)

    @worker.agent("billing")
    async def billing(run: Run) -> None:
        try:
            await run.effect("refund-1042", _refund, target="payments:refunds")
        except TimeoutError as error:
            await run.fail(str(error))

    async with worker:
        await keeper.wait(await keeper.send("billing", "Refund order 1042.", key="order-1042"))
        await keeper.send("indexer", "Index the handbook.")
        await keeper.send("indexer", "Index the release notes.")
        yield


def _refund() -> None:
    raise TimeoutError("The payment provider did not answer.")
