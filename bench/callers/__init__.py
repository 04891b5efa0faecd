"""The guarded turn on each system, as a program that runs in that system's environment.

Its last two arguments are the number of callers and the seconds. It warms up, prints an empty line, and
waits for one. Then it makes the timed turns, prints their `Timing` as a line of JSON, and waits for the end
of its input. The two pauses are when the suite reads CPU and storage.
"""

import asyncio
import dataclasses
import itertools
import json
import sys
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

import uvloop

from bench.driver import drive

BODY = "x" * 256
RESULT = "done"
WARM_UP_SECONDS = 1.5

Turn = Callable[[str, str], Awaitable[str]]
"""Sends BODY to an agent under a key, and returns the reply."""


def run_callers(connect: Callable[..., AbstractAsyncContextManager[Turn]]) -> None:
    """`connect` is given the agents' names and then the program's other arguments."""
    *arguments, callers, seconds = sys.argv[1:]
    prefix, numbers = uuid.uuid4().hex[:8], itertools.count()
    agents = [f"agent-{prefix}-{caller}" for caller in range(int(callers))]

    async def main() -> None:
        async with connect(agents, *arguments) as turn:

            async def checked_turn(caller: int) -> None:
                reply = await turn(agents[caller], f"key-{prefix}-{next(numbers)}")
                if reply != RESULT:
                    raise ValueError(f"The reply was {reply!r}, not {RESULT!r}.")

            # A first turn may wait for the server to finish starting, which is no warm-up.
            await drive(checked_turn, len(agents), 0)
            await drive(checked_turn, len(agents), min(WARM_UP_SECONDS, float(seconds) / 2))
            await _report("")
            timing = await drive(checked_turn, len(agents), float(seconds))
            await _report(json.dumps(dataclasses.asdict(timing)))

    uvloop.run(main())


async def _report(line: str) -> None:
    print(line, flush=True)
    await asyncio.to_thread(sys.stdin.readline)
