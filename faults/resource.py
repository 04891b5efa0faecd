"""The outside world: counters that can heed fences, and a bank that pays as often as it is told to."""

import asyncio
import contextlib
import json
from collections import Counter

from .network import HOST


class Resource:
    def __init__(self, heeds_fences: bool) -> None:
        self._heeds_fences = heeds_fences
        self._fences: Counter[str] = Counter()
        self.values: Counter[str] = Counter()
        self.writes: Counter[str] = Counter()
        self.payments: Counter[str] = Counter()
        self.fenced_out = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            if line := await reader.readline():
                verb, *arguments = json.loads(line)
                writer.write(json.dumps(getattr(self, verb)(*arguments)).encode())

    def read(self, target: str, fence: int) -> int:
        """A new holder stamps its fence before it reads."""
        self._fences[target] = max(self._fences[target], fence)
        return self.values[target]

    def write(self, target: str, fence: int, value: int) -> None:
        if self._heeds_fences and fence < self._fences[target]:
            self.fenced_out += 1
        else:
            self.values[target] = value
            self.writes[target] += 1

    def pay(self, key: str) -> None:
        self.payments[key] += 1


async def ask(port: int, *request: object) -> int:
    reader, writer = await asyncio.open_connection(HOST, port)
    with contextlib.closing(writer):
        writer.write(json.dumps(request).encode() + b"\n")
        return int(json.loads(await reader.read()) or 0)
