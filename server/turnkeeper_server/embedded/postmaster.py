"""One life of the postmaster: its settings, its start and its stop."""

import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from turnkeeper_server.embedded.address import PORT
from turnkeeper_server.embedded.programs import Programs

# Given on the command line, so that they follow the installed version and no file can override them.
SETTINGS = {
    # Only a socket, in the data folder. A relative path is short however deep the home is.
    "listen_addresses": "",
    "unix_socket_directories": ".",
    "unix_socket_permissions": "0700",
    "port": PORT,
    # Keeps shared segments in the data folder too: private, and not left in /dev/shm by a kill.
    "dynamic_shared_memory_type": "mmap",
    # An acknowledged commit survives a power cut. On macOS a plain fsync stops at the disk's cache.
    "fsync": "on",
    "synchronous_commit": "on",
    "full_page_writes": "on",
    "wal_sync_method": "fsync_writethrough" if sys.platform == "darwin" else "fdatasync",
    # A log is written once, so memory that keeps more than its newest pages is filled to no purpose.
    "shared_buffers": "32MB",
    "wal_buffers": "16MB",
    # Filling each new log segment with zeros first would hold up one commit for tens of milliseconds.
    "wal_init_zero": "off",
    # Checkpoints are rare, but keep recovery short.
    "max_wal_size": "1GB",
    "checkpoint_timeout": "15min",
    "autovacuum_naptime": "15s",
    # Queries are short index probes, which compiling and helper processes only slow down.
    "jit": "off",
    "random_page_cost": "1.1",
    "max_parallel_workers_per_gather": 0,
    "io_method": "sync",
    "max_logical_replication_workers": 0,
    # A body can be erased from the database but not from a log, so statements and rows stay out of it.
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
    "log_checkpoints": "off",
}

_SHUTDOWN_SECONDS = 60


class Postmaster:
    def __init__(self, data: Path, programs: Programs, mark: str) -> None:
        self._data = data
        self._programs = programs
        options = [f"--{name}={value}" for name, value in (SETTINGS | {"cluster_name": mark}).items()]
        self._process = programs.start("postgres", "-D", data, *options)
        # Stops Postgres if we are killed: our end of the pipe closes, however we die.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill -INT {self._process.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> None:
        """There is no deadline: recovery takes as long as it takes, and a failed start exits."""
        while not self._is_ready():
            if not self.is_alive():
                raise self._programs.failure("did not start")
            time.sleep(0.005)

    def stop(self) -> None:
        self._process.send_signal(signal.SIGINT)  # Postgres's "fast" shutdown.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SHUTDOWN_SECONDS)
        for process in (self._watchdog, self._process):
            with process:
                process.kill()

    def _is_ready(self) -> bool:
        """Ask as pg_ctl does: the lock file starts with the postmaster's pid and ends with its status."""
        try:
            words = (self._data / "postmaster.pid").read_bytes().split()
        except FileNotFoundError:
            return False
        return words[:1] == [b"%d" % self._process.pid] and words[-1] == b"ready"
