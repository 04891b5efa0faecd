"""Holds the leases of one session of one Claude Code process, and ends with either. Stdin is its socket."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path

from turnkeeper.adapters import folders, turns
from turnkeeper.adapters.claude_code.session import Session
from turnkeeper.adapters.claude_code.targets import Targets

_LOOK_SECONDS = 0.5


async def _serve(folder: Path, claude_code: int) -> None:
    targets = Targets((folders.record(Path.cwd()) or {})["targets"])
    ended = asyncio.Event()
    async with turns.connect() as keeper:
        session = Session(keeper, folder, targets)

        async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            event = json.loads(await reader.read())
            writer.write(json.dumps(await session.answer(event)).encode())
            writer.close()
            await writer.wait_closed()
            if event["hook_event_name"] == "SessionEnd":
                ended.set()

        server = await asyncio.start_unix_server(answer, sock=socket.socket(fileno=os.dup(0)))
        with suppress(ProcessLookupError, PermissionError):
            while not ended.is_set():
                os.kill(claude_code, 0)
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(ended.wait(), _LOOK_SECONDS)
        shutil.rmtree(folder, ignore_errors=True)
        server.close()
        await session.close()


if __name__ == "__main__":
    asyncio.run(_serve(Path(sys.argv[1]), int(sys.argv[2])))
