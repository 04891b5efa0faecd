# mypy: disable-error-code="import-not-found, untyped-decorator"
"""A workflow with an id and one step.

This favours DBOS: the workflow runs inside its caller, with no queue and no single owner for an agent.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dbos import DBOS, SetWorkflowID

from bench.callers import BODY, RESULT, Turn, run_callers


@DBOS.step()
async def act() -> str:
    return RESULT


@DBOS.workflow()
async def handle(body: str) -> str:
    result: str = await act()
    return result


async def turn(agent: str, key: str) -> str:
    with SetWorkflowID(key):
        reply: str = await handle(BODY)
        return reply


@asynccontextmanager
async def connect(agents: list[str], database_url: str) -> AsyncIterator[Turn]:
    DBOS(config={"name": "bench", "system_database_url": database_url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield turn
    finally:
        DBOS.destroy()


if __name__ == "__main__":
    run_callers(connect)
