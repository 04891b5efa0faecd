"""The part of the console that lives in `serve`: a socket, and a child process for as long as someone looks.

So no page is rendered on the writer's event loop, and a console that nobody opens costs nothing.
"""

import asyncio
import contextlib
import errno
import json
import logging
import os
import socket
import subprocess
import sys
from dataclasses import asdict

from .sign_ins import SignIns

logger = logging.getLogger(__name__)

DEFAULT_PORT = 7412
_IDLE_SECONDS = 300.0
_PAUSE_AFTER_CRASH_SECONDS = 1.0
# -P keeps the current folder out of the path.
_CHILD = (sys.executable, "-P", "-m", f"{__package__}.process")


class CannotOpenConsole(Exception):
    pass


def listen(address: str | None, *, usual: bool) -> socket.socket:
    """With no `address`: the default port if the server is the `usual` one and that is free, else any."""
    host, _, port = (address or f"127.0.0.1:{DEFAULT_PORT if usual else 0}").rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        if not address and usual and error.errno == errno.EADDRINUSE:
            return listen(None, usual=False)
        raise CannotOpenConsole(
            f"The console cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}. "
            "Choose another port."
        ) from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Standby:
    def __init__(self, listener: socket.socket, server: str, key: str, idle_seconds: float = _IDLE_SECONDS):
        self._listener = listener
        self._settings = {"socket": listener.fileno(), "server": server, "idle_seconds": idle_seconds}
        sign_ins = SignIns()
        self.link = sign_ins.link(address_of(listener), key)
        self._sign_ins = asdict(sign_ins)

    async def run(self) -> None:
        with self._listener:
            while True:
                await self._until_someone_connects()
                try:
                    await self._run_child()
                except (OSError, ValueError) as error:
                    logger.warning(
                        "The console's process failed, and its viewers must sign in again: %s", error
                    )
                    await asyncio.sleep(_PAUSE_AFTER_CRASH_SECONDS)

    async def _until_someone_connects(self) -> None:
        loop, knocked = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._listener.fileno(), knocked.set)
        try:
            await knocked.wait()
        finally:
            loop.remove_reader(self._listener.fileno())

    async def _run_child(self) -> None:
        """The child ends when its stdin closes, so it cannot outlive this process, however that dies."""
        # Not asyncio's subprocess: uvloop runs Python between fork and exec, which gRPC does not survive.
        child = subprocess.Popen(
            _CHILD,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[self._listener.fileno()],
            env={name: value for name, value in os.environ.items() if not name.startswith("TURNKEEPER_")},
            start_new_session=True,
        )
        assert child.stdin and child.stdout
        # Forgotten here, so that a crash cannot bring back a used link or an ended sign-in.
        sign_ins, self._sign_ins = self._sign_ins, {}

        def converse() -> bytes:
            assert child.stdin and child.stdout
            child.stdin.write(json.dumps(self._settings | {"sign_ins": sign_ins}).encode() + b"\n")
            child.stdin.flush()
            with child.stdout:
                return child.stdout.read()

        try:
            if not (last_words := await asyncio.to_thread(converse)):
                raise OSError("it ended without a word")
            self._sign_ins = json.loads(last_words)
        finally:
            child.kill()
            await asyncio.to_thread(child.wait)
            with contextlib.suppress(OSError):
                child.stdin.close()
