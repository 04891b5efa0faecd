"""A program that can be killed, frozen and started again."""

import contextlib
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

PATIENCE_SECONDS = 90


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {PATIENCE_SECONDS} s for {what}.")
        time.sleep(0.05)


class Process:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self.command, self.environment, self.log = command, environment, log
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def alive(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def launch(self) -> None:
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                cwd=self.log.parent,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def start(self, ready: Callable[[], object]) -> None:
        """Starts it again whenever it exits, as a supervisor would, until it is ready."""

        def is_up() -> bool:
            if not self.alive:
                self.launch()
            return bool(ready())

        try:
            wait_until(is_up, f"{self.log.stem} to start")
        except TimeoutError as error:
            error.add_note(self.log.read_text(errors="replace")[-2000:])
            raise

    def freeze(self) -> None:
        self._signal_all(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_all(signal.SIGCONT)

    def kill(self) -> None:
        self.freeze()
        family = self._signal_all(signal.SIGKILL)
        if self._child:
            self._child.wait()
        wait_until(lambda: not any(map(_runs, family)), f"{self.log.stem} to die")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns its exit status."""
        assert self._child
        self._child.send_signal(how)
        return self._child.wait(PATIENCE_SECONDS)

    def _signal_all(self, number: signal.Signals) -> list[psutil.Process]:
        if not (self._child and self.alive):
            return []
        parent = psutil.Process(self._child.pid)
        if number == signal.SIGSTOP:
            # First, so that it makes no child that would be missed.
            parent.send_signal(number)
        family = [*parent.children(recursive=True), parent]
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        return family


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
