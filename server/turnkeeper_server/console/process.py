"""The console's own process. `serve` starts it through `standby`, and `turnkeeper console` calls `serve`."""

import asyncio
import json
import logging
import os
import socket
import sys
import threading
import time
from dataclasses import asdict

import uvicorn

from .app import Console
from .sign_ins import SignIns


async def serve(
    listener: socket.socket, server: str | None, sign_ins: SignIns, idle_seconds: float = float("inf")
) -> None:
    """Until a signal, or until no request has come for `idle_seconds`."""
    console = Console(server, sign_ins, listener.getsockname()[0])
    config = uvicorn.Config(
        console,
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    web = uvicorn.Server(config)

    async def leave_when_idle() -> None:
        while (left := console.last_request + idle_seconds - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 3600))
        web.should_exit = True

    watching = asyncio.create_task(leave_when_idle())
    try:
        await web.serve([listener])
    finally:
        watching.cancel()
        await console.connections.close()


def _die_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(0)


def _main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s console: %(message)s")
    if not (line := sys.stdin.readline()):
        return
    settings = json.loads(line)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    sign_ins = SignIns(**settings["sign_ins"])
    listener = socket.socket(fileno=settings["socket"])
    asyncio.run(serve(listener, settings["server"], sign_ins, settings["idle_seconds"]))
    print(json.dumps(asdict(sign_ins)), flush=True)


if __name__ == "__main__":
    _main()
