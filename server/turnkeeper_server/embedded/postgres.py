"""The embedded Postgres of one home, from taking the home to giving it back."""

import threading
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from turnkeeper_server.embedded import data_folder, strays
from turnkeeper_server.embedded.address import Address
from turnkeeper_server.embedded.errors import explaining_os_errors
from turnkeeper_server.embedded.home import hold_folder, publish_url
from turnkeeper_server.embedded.postmaster import Postmaster
from turnkeeper_server.embedded.programs import Programs


class EmbeddedPostgres:
    """Runs a Postgres that only this user can reach, for the length of a `with` block.

    Entering blocks until it accepts connections at `url`, and raises `EmbeddedPostgresError` if it cannot.
    """

    url: str

    def __init__(self, home: Path) -> None:
        self._home = home.resolve()
        self._postmaster: Postmaster | None = None
        self._entered = False
        self._lock = threading.Lock()  # `revive` runs in another thread than `__exit__`.

    def __enter__(self) -> Self:
        with self._lock, explaining_os_errors(self._home), ExitStack() as undo:
            folder = undo.enter_context(hold_folder(self._home))
            self._data = folder / "data"
            self._mark = strays.mark_of(folder)
            self._programs = Programs(folder)
            self._stop()
            undo.callback(self._stop)
            data_folder.prepare(self._data, self._programs, self._mark)
            self._start()
            self._address = undo.enter_context(closing(Address(self._data)))
            self.url = self._address.url
            undo.enter_context(publish_url(folder, self.url))
            self._undo = undo.pop_all()
            self._entered = True
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._entered = False
            self._undo.close()

    def revive(self) -> bool:
        """If Postgres has died, start it again at the same URL and return True.

        Cheap while Postgres lives, safe from any thread, and does nothing once the block is left.
        If it raises `EmbeddedPostgresError`, the next call tries again.
        """
        with self._lock, explaining_os_errors(self._home):
            if not self._entered:
                return False
            self._address.keep_fresh()
            if self._postmaster and self._postmaster.is_alive():
                return False
            self._stop()
            self._start()
            return True

    def _start(self) -> None:
        strays.remove_stale_locks(self._data)
        self._postmaster = Postmaster(self._data, self._programs, self._mark)
        self._postmaster.wait_until_ready()

    def _stop(self) -> None:
        """Leave no process on the folder, whether this server started it or an earlier one."""
        if self._postmaster:
            self._postmaster.stop()
            self._postmaster = None
        strays.end_processes(self._mark, self._programs.uid)
