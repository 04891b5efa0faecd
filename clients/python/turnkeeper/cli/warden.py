"""The parent of CMD, which ends CMD's process group when the supervisor cannot.

This file runs as a script, with the standard library alone, in a process group of its own:
`warden.py SOCKET DEADLINE CMD...`. It exits, with CMD's status, only once the whole group is gone. It ends
the group when CMD exits, when the socket closes (the run was stopped, or the supervisor died) and when the
deadline passes (the lease is in doubt, perhaps because the supervisor is frozen).

It reads lines from the socket: `deadline SECONDS` and `signal NUMBER`. It writes `group ID` at the start,
and `expired` if the deadline ended CMD.
"""

import os
import select
import signal
import sys
import time

GRACE_SECONDS = 2.0
_CLOCK = getattr(time, "CLOCK_BOOTTIME", None)
_PR_SET_CHILD_SUBREAPER = 36


def _now() -> float:
    return time.monotonic() if _CLOCK is None else time.clock_gettime(_CLOCK)


def _signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


class Terminal:
    """Lends the supervisor's terminal to CMD, as a shell does to a job."""

    def __init__(self, owner: int) -> None:
        self.owner = owner
        try:
            self._terminal = os.open("/dev/tty", os.O_RDWR)
        except OSError:
            self._terminal = -1
        # In a pipeline the other commands need the terminal too, so there CMD gets it only by using it.
        self.wanted = os.isatty(0) and os.isatty(1)

    def hand(self, giver: int, taker: int) -> bool:
        try:
            if os.tcgetpgrp(self._terminal) != giver:
                return False
            os.tcsetpgrp(self._terminal, taker)
        except OSError:
            return False
        return True


class Warden:
    def __init__(self, socket: int, deadline: float, cmd: list[str]) -> None:
        self._socket, self._deadline = socket, deadline
        self._status: int | None = None
        self._terminal = Terminal(os.getpgrp())
        os.set_inheritable(socket, False)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)
        # Orphans come to us, because an init that never reaps would keep the group alive.
        if sys.platform == "linux":
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        # A service manager signals every process. The supervisor gets those too, and decides.
        for number in signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT:
            if number == signal.SIGCHLD or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        self._group = self._start(cmd)
        self._tell(f"group {self._group}")

    def _start(self, cmd: list[str]) -> int:
        started, starting = os.pipe()
        if child := os.fork():
            os.close(starting)
            os.read(started, 1)  # Ends at the exec, by when the group exists.
            return child
        try:
            os.setpgid(0, 0)
            if self._terminal.wanted:
                self._terminal.hand(self._terminal.owner, os.getpid())
            for number in signal.SIGTTOU, signal.SIGPIPE, signal.SIGXFSZ:
                signal.signal(number, signal.SIG_DFL)
            os.execvp(cmd[0], cmd)
        except (OSError, ValueError) as error:
            os.write(
                2, os.fsencode(f"turnkeeper: Cannot run {cmd[0]}: {getattr(error, 'strerror', error)}.\n")
            )
            os._exit(127 if isinstance(error, FileNotFoundError) else 126)

    def guard(self) -> int:
        try:
            self._watch()
        finally:
            self._end_group()
            self._terminal.hand(self._group, self._terminal.owner)
        # The file holds the prompt, and the supervisor may be dead.
        try:  # noqa: SIM105 - importing contextlib would slow every run's start.
            os.unlink(os.environ["TURNKEEPER_RUN_FILE"])
        except OSError:
            pass
        return 1 if self._status is None else self._status

    def _watch(self) -> None:
        unread = b""
        while self._status is None:
            # At least each second, since this timeout does not count a laptop's sleep.
            ready = select.select(
                [self._socket, self._woken], [], [], min(max(self._deadline - _now(), 0), 1)
            )[0]
            if self._woken in ready:
                os.read(self._woken, 4096)
                self._reap(suspend=True)
            if self._socket in ready:
                try:
                    received = os.read(self._socket, 4096)
                except ConnectionError:
                    return
                if not received:
                    return
                *lines, unread = (unread + received).split(b"\n")
                for line in lines:
                    self._obey(*line.split())
            elif self._status is None and _now() >= self._deadline:
                self._tell("expired")
                return

    def _obey(self, order: bytes, value: bytes) -> None:
        if order == b"deadline":
            self._deadline = float(value)
            return
        if int(value) == signal.SIGCONT and self._terminal.wanted:
            self._terminal.hand(self._terminal.owner, self._group)
        _signal_group(self._group, int(value))

    def _reap(self, suspend: bool = False) -> None:
        while True:
            try:
                child, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            except ChildProcessError:
                return
            if not child:
                return
            if child == self._group and not os.WIFSTOPPED(status):
                code = os.waitstatus_to_exitcode(status)
                self._status = code if code >= 0 else 128 - code
            elif child == self._group and suspend:
                self._follow_stop(os.WSTOPSIG(status))

    def _follow_stop(self, number: int) -> None:
        terminal = self._terminal
        if number in (signal.SIGTTIN, signal.SIGTTOU):
            terminal.wanted = True
            if terminal.hand(terminal.owner, self._group):
                _signal_group(self._group, signal.SIGCONT)
            else:
                _signal_group(terminal.owner, number)
        elif terminal.hand(self._group, terminal.owner):  # Ctrl-Z: the shell must see its own job stop.
            _signal_group(terminal.owner, signal.SIGTSTP)

    def _end_group(self) -> None:
        kill_at = min(_now() + GRACE_SECONDS, self._deadline)
        _signal_group(self._group, signal.SIGTERM)
        _signal_group(self._group, signal.SIGCONT)
        while True:
            self._reap()
            if not _signal_group(self._group, signal.SIGKILL if _now() >= kill_at else 0):
                return
            time.sleep(0.005)

    def _tell(self, line: str) -> None:
        try:  # noqa: SIM105 - importing contextlib would slow every run's start.
            os.write(self._socket, f"{line}\n".encode())
        except OSError:
            pass


if __name__ == "__main__":
    os._exit(Warden(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]).guard())
