# mypy: disable-error-code="import-not-found"
"""One transaction for each of the turn's five steps.

This favours etcd: the caller plays the worker too, so nobody watches for a message or for its reply.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aetcd

from bench.callers import BODY, RESULT, Turn, run_callers

LEASE_SECONDS = 24 * 3600  # Outlasts any run, so etcd is spared the renewals.


@asynccontextmanager
async def connect(agents: list[str], address: str) -> AsyncIterator[Turn]:
    host, port = address.split(":")
    body, result = BODY.encode(), RESULT.encode()
    async with aetcd.Client(host, int(port)) as client:
        lease = await client.lease(LEASE_SECONDS)
        step = client.transactions

        async def commit(guards: list[object], *writes: object) -> None:
            succeeded, _ = await client.transaction(guards, list(writes), [])
            if not succeeded:
                raise RuntimeError("etcd refused a step of the turn.")

        async def turn(agent: str, key: str) -> str:
            dispatch = f"dispatches/{agent}/{key}".encode()
            owner, effect = f"owners/{agent}".encode(), f"effects/{key}".encode()
            still_owner = step.value(owner) == dispatch
            await commit([step.version(dispatch) == 0], step.put(dispatch, body))
            await commit([step.version(owner) == 0], step.put(owner, dispatch, lease=lease))
            await commit([still_owner, step.version(effect) == 0], step.put(effect, b"intended"))
            await commit([still_owner], step.put(effect, result))
            await commit([still_owner], step.put(dispatch, result), step.delete(owner))
            return RESULT

        yield turn


if __name__ == "__main__":
    run_callers(connect)
