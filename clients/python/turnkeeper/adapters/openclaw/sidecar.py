"""The process that the plugin starts: hooks in on stdin, answers out on stdout. It ends with the gateway."""

from __future__ import annotations

import asyncio
import json
import signal
import sys
from typing import Any

from turnkeeper.adapters import turns
from turnkeeper.adapters.openclaw.gateway import Gateway


def _write(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


async def _serve() -> None:
    async with turns.connect() as keeper:
        gateway = Gateway(keeper, on_stop=lambda run: _write(stopped=run))

        async def answer(event: dict[str, Any]) -> None:
            try:
                _write(id=event["id"], result=await getattr(gateway, event["hook"])(event))
            except asyncio.CancelledError:
                _write(id=event["id"], error="The turn ended while it queued.")
            except Exception as error:
                _write(id=event["id"], error=turns.explained(error))

        answering: set[asyncio.Task[None]] = set()
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            answering.add(task := asyncio.create_task(answer(json.loads(line))))
            task.add_done_callback(answering.discard)
        await gateway.close()


if __name__ == "__main__":
    # These reach the gateway's whole process group, and its runs need their leases while they drain.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    asyncio.run(_serve())
