"""Wires that can be cut. Each is a relay on loopback, which needs no privilege."""

import asyncio
import contextlib
import random
import socket
import threading
from collections.abc import Coroutine
from typing import Any, Self

HOST = "127.0.0.1"

_given: set[int] = set()


def free_port() -> int:
    """Below the range of outgoing connections, one of which could take it while its program is down."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with contextlib.suppress(OSError), socket.create_server((HOST, port)):
            if port not in _given:
                _given.add(port)
                return port


class Wire:
    """While it is cut it is silent, as a partition is. What was sent arrives once it is mended."""

    def __init__(self, loop: asyncio.AbstractEventLoop, to_port: int) -> None:
        self.port, self.to_port = free_port(), to_port
        self.address = f"{HOST}:{self.port}"
        self._loop = loop
        self._cuts = 0
        self._whole = asyncio.Event()
        self._whole.set()

    def cut(self) -> None:
        self._loop.call_soon_threadsafe(self._count, 1)

    def mend(self) -> None:
        self._loop.call_soon_threadsafe(self._count, -1)

    def _count(self, cuts: int) -> None:
        self._cuts += cuts
        (self._whole.clear if self._cuts else self._whole.set)()

    async def carry(self, near_reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(near):
            await self._whole.wait()
            far_reader, far = await asyncio.open_connection(HOST, self.to_port)
            await asyncio.gather(self._pump(near_reader, far), self._pump(far_reader, near))

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, RuntimeError), contextlib.closing(writer):
            while data := await reader.read(1 << 18):
                await self._whole.wait()
                writer.write(data)
                await writer.drain()
            await self._whole.wait()


class Network:
    """Runs the wires on a thread of their own."""

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._listeners: list[asyncio.Server] = []
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def wire(self, to_port: int) -> Wire:
        wire = Wire(self._loop, to_port)
        self._listeners.append(self._run(asyncio.start_server(wire.carry, HOST, wire.port)))
        return wire

    def _run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _close(self) -> None:
        for listener in self._listeners:
            listener.close()
        while carrying := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in carrying:
                task.cancel()
            await asyncio.wait(carrying)

    def __exit__(self, *error: object) -> None:
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
