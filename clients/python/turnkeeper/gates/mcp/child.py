"""The MCP server behind the gate: a child process that speaks JSON-RPC, one message on each line."""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

Message = dict[str, Any]

LINE_BYTES = 64 << 20
_GRACE_SECONDS = 1.0


class ChildGone(Exception):
    """The server ended before it answered."""


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        # The gate's own requests have ids that no client would choose.
        self._prefix = f"turnkeeper-{secrets.token_hex(4)}-"
        self._numbers = itertools.count()
        self._awaited: dict[str, asyncio.Future[Message]] = {}
        self.gone = False

    @classmethod
    async def start(cls, cmd: Sequence[str]) -> Child:
        environment = {k: v for k, v in os.environ.items() if k not in ("TURNKEEPER_TOKEN", "TURNKEEPER_KEY")}
        pipe = asyncio.subprocess.PIPE
        return cls(
            await asyncio.create_subprocess_exec(
                *cmd, stdin=pipe, stdout=pipe, env=environment, limit=LINE_BYTES
            )
        )

    def send(self, message: Message) -> None:
        assert self._process.stdin
        if not self.gone:
            self._process.stdin.write(encode(message))

    async def request(self, method: str, params: Message, timeout: float) -> Message:
        """The response, without its id. Raises `ChildGone` or `asyncio.TimeoutError`."""
        if self.gone:
            raise ChildGone
        id = f"{self._prefix}{next(self._numbers)}"
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._awaited[id] = answer
        self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        try:
            return await asyncio.wait_for(answer, timeout)
        finally:
            del self._awaited[id]

    async def relay(self, pass_on: Callable[[Message], None]) -> None:
        """Until the server ends, pass on whatever it says that does not answer the gate."""
        assert self._process.stdout
        try:
            async for line in self._process.stdout:
                try:
                    message = json.loads(line)
                except ValueError:
                    continue  # Stray output, which a client would skip too.
                for each in message if isinstance(message, list) else [message]:
                    if isinstance(each, dict) and not self._is_answer(each):
                        pass_on(each)
        finally:
            self.gone = True
            for answer in self._awaited.values():
                if not answer.done():
                    answer.set_exception(ChildGone())

    def _is_answer(self, message: Message) -> bool:
        if "method" in message or not str(message.get("id")).startswith(self._prefix):
            return False
        if (answer := self._awaited.get(message.pop("id"))) and not answer.done():
            answer.set_result(message)
        return True

    async def stop(self) -> int:
        """As the protocol says: close its input, then ask, then insist. Returns its exit status."""
        assert self._process.stdin
        for step in self._process.stdin.close, self._process.terminate, self._process.kill:
            with suppress(ProcessLookupError, asyncio.TimeoutError):
                step()
                return await asyncio.wait_for(self._process.wait(), _GRACE_SECONDS)
        return self._process.returncode or 0
