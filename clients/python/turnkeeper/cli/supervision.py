"""Running CMD for a run, so that CMD's process group never outlives the run's right to act."""

from __future__ import annotations

import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click
from google.protobuf.json_format import MessageToJson

from turnkeeper import Stopped, lease_clock
from turnkeeper.cli.invocation import shell_status
from turnkeeper.v1 import types_pb2

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from turnkeeper import sync

_WARDEN = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "warden.py"))


def require_program(cmd: Sequence[str]) -> None:
    """Fail before any work is taken, rather than fail every message."""
    if not shutil.which(cmd[0]):
        hint = " CMD is not run by a shell: try sh -c '...'." if " " in cmd[0] else ""
        raise click.UsageError(f"Cannot run {cmd[0]!r}: there is no such executable.{hint}")


class Supervised:
    """CMD under a warden process. Leaving the `with` block outlasts CMD's whole process group."""

    def __init__(self, run: sync.Run, cmd: Sequence[str], stdin: IO[bytes] | None = None) -> None:
        """With `stdin`, CMD's output is piped and it has no terminal. Without, it has this process's."""
        self._run = run
        self._heard = b""
        piped = subprocess.PIPE if stdin else None
        with ExitStack() as stack:
            with tempfile.NamedTemporaryFile(prefix="turnkeeper-", suffix=".json", delete=False) as run_file:
                stack.callback(Path(run_file.name).unlink, missing_ok=True)
                run_file.write(_without_token(run.proto))
            self._socket, theirs = socket.socketpair()
            stack.enter_context(self._socket)
            with theirs:
                self._warden = subprocess.Popen(
                    [*_WARDEN, str(theirs.fileno()), repr(run.trusted_until), *cmd],
                    stdin=stdin,
                    stdout=piped,
                    stderr=piped,
                    env=_environment(run, run_file.name),
                    pass_fds=[theirs.fileno()],
                    start_new_session=bool(stdin),
                )
            stack.enter_context(self._warden)
            stack.callback(self._end)
            self._stack = stack.pop_all()
        run.on_stop(self._hang_up)

    def __enter__(self) -> Supervised:
        return self

    def __exit__(self, *raised: object) -> None:
        self._stack.close()

    def signal(self, number: int) -> None:
        self._order(f"signal {number:d}")

    def wait(self, *readers: Callable[[bytes], None]) -> int:
        """Return CMD's status, feeding piped stdout and stderr to `readers`. Raises if CMD was cut short."""
        pipes = [pipe for pipe in (self._warden.stdout, self._warden.stderr) if pipe]
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            for pipe, reader in zip(pipes, readers, strict=True):
                selector.register(pipe, selectors.EVENT_READ, reader)
            self._relay(selector)
            # Only what is already there: a daemon that left the group may keep a pipe open for ever.
            for _ in range(16):
                for key, _ in selector.select(0):
                    key.data(os.read(key.fd, 1 << 16))
        self._end()
        if self._run.stopped or b"expired" in self._heard:
            raise Stopped(self._run.stop_reason or "Its lease was in doubt.")
        return shell_status(self._warden.returncode)

    def _relay(self, selector: selectors.BaseSelector) -> None:
        told = 0.0
        while True:
            if (deadline := self._run.trusted_until) != told:
                self._order(f"deadline {deadline!r}")
                told = deadline
            for key, _ in selector.select(min(max((deadline - lease_clock()) / 8, 0.01), 1)):
                try:
                    chunk = os.read(key.fd, 1 << 16)
                except ConnectionError:
                    chunk = b""
                if not chunk:
                    selector.unregister(key.fileobj)
                    if key.data is None:
                        return
                elif key.data is None:
                    self._heard += chunk
                else:
                    key.data(chunk)

    def _order(self, line: str) -> None:
        with suppress(OSError):  # The warden has been hung up on, or has gone.
            self._socket.sendall(f"{line}\n".encode())

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _end(self) -> None:
        self._hang_up()
        if self._warden.returncode is None and self._warden.wait() < 0 and self._heard:
            with suppress(OSError):  # Someone killed the warden itself.
                os.killpg(int(self._heard.split()[1]), signal.SIGKILL)


def _without_token(run: types_pb2.Run) -> bytes:
    # People hand this file to models and logs. The token is in the environment.
    copy = types_pb2.Run()
    copy.CopyFrom(run)
    copy.ClearField("token")
    return MessageToJson(copy, ensure_ascii=False).encode()


def _environment(run: sync.Run, run_file: str) -> dict[str, str]:
    # CMD's calls outlast a server's restart.
    environment = {"TURNKEEPER_CONNECT_TIMEOUT": "30", **os.environ}
    # The token is credential enough, and the key would let CMD act as someone else.
    environment.pop("TURNKEEPER_KEY", None)
    return environment | {
        "TURNKEEPER_TOKEN": run.token,
        "TURNKEEPER_SESSION": run.session,
        "TURNKEEPER_RUN_FILE": run_file,
        "TRACEPARENT": run.traceparent,
    }
