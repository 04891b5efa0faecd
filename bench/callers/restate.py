# mypy: disable-error-code="import-not-found, untyped-decorator"
"""A call with an idempotency key to a virtual object, whose handler has one journalled step.

granian serves `app`. The callers use aiohttp, which costs less per call than the SDK's own client.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import restate

from bench.callers import BODY, RESULT, Turn, run_callers

agent_object = restate.VirtualObject("Agent")


async def act() -> str:
    return RESULT


@agent_object.handler()
async def handle(context: restate.ObjectContext, body: str) -> str:
    result: str = await context.run_typed("effect", act)
    return result


app = restate.app([agent_object])


@asynccontextmanager
async def connect(agents: list[str], ingress: str, admin: str, service: str) -> AsyncIterator[Turn]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as http:

        async def turn(agent: str, key: str) -> str:
            url = f"http://{ingress}/Agent/{agent}/handle"
            async with http.post(url, json=BODY, headers={"idempotency-key": key}) as response:
                reply: str = await response.json()
                return reply

        async with http.post(f"http://{admin}/deployments", json={"uri": f"http://{service}"}):
            pass
        yield turn


if __name__ == "__main__":
    run_callers(connect)
