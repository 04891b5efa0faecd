"""Clearing up after a Postgres, or a server, that was killed.

Postgres puts each backend in a session of its own, and a container's root may not read another user's
working directory. What is left to know a process by is its command line, so each carries a mark.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from turnkeeper_server.embedded.address import SOCKET
from turnkeeper_server.embedded.errors import EmbeddedPostgresError

_PATIENCE_SECONDS = 30
_START_TIME_SLACK_SECONDS = 5


def mark_of(folder: Path) -> str:
    """A name that differs between copies of a folder, and is the same by whatever path it is reached."""
    identity = folder.stat()
    return f"turnkeeper-{identity.st_dev:x}-{identity.st_ino:016x}"


def end_processes(mark: str, uid: int) -> None:
    """Kill what is left. That loses nothing: every commit is in the write-ahead log."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    strays: set[psutil.Process] = set()
    # A dying process loses its command line before it lets go of shared memory, so remember it.
    while strays := {
        p for p in psutil.process_iter() if _is_alive(p) and (p in strays or _is_marked(p, mark, uid))
    }:
        if time.monotonic() > deadline:
            raise EmbeddedPostgresError(
                f"Processes of an earlier embedded Postgres (pids {sorted(p.pid for p in strays)}) survive "
                "SIGKILL, which points to a stuck disk. Start again when they have gone."
            )
        for stray in strays:
            with suppress(psutil.NoSuchProcess):
                stray.kill()
        time.sleep(0.01)


def remove_stale_locks(data: Path) -> None:
    """Postgres believes its lock files while their pid exists, if only as a zombie or another program."""
    if pid := _postmaster_started_by_hand(data):
        raise EmbeddedPostgresError(
            f"A Postgres that Turnkeeper did not start (pid {pid}) is running on {data}. "
            "Stop it first, or pass its address as --database-url."
        )
    (data / "postmaster.pid").unlink(missing_ok=True)
    (data / f"{SOCKET}.lock").unlink(missing_ok=True)


def _postmaster_started_by_hand(data: Path) -> int | None:
    with suppress(OSError, ValueError, psutil.Error):
        pid, folder, started = (data / "postmaster.pid").read_bytes().split(b"\n")[:3]
        process = psutil.Process(abs(int(pid)))  # Negative in single-user mode.
        if (
            data.samefile(os.fsdecode(folder))  # A copy's lock file names the original.
            and _is_alive(process)
            and process.name() == "postgres"
            and process.create_time() < int(started) + _START_TIME_SLACK_SECONDS
        ):
            return process.pid
    return None


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _is_marked(process: psutil.Process, mark: str, uid: int) -> bool:
    try:
        return (
            process.name() in ("postgres", "initdb")
            and process.uids().real == uid
            and mark in " ".join(process.cmdline())
        )
    except psutil.Error:
        return False
