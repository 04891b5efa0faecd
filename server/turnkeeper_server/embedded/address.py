"""How clients reach the socket, which is in the data folder."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

ROLE = "turnkeeper"
DATABASE = "turnkeeper"
PORT = 5432  # Only names the socket: nothing listens on TCP.
SOCKET = f".s.PGSQL.{PORT}"
_LONGEST_SOCKET_PATH = 103  # Bytes, on macOS. Linux allows 107.


class Address:
    """The socket's URL. A path that libpq cannot take is reached through a private link in /tmp."""

    def __init__(self, data: Path) -> None:
        self._record = data.with_name("shortcut")
        self._shortcut: list[Path] = []
        self.close()  # A killed server leaves its shortcut behind.
        host = data
        if not _suits_libpq(data):
            # Not $TMPDIR, which may be as long as the path that it would stand in for.
            private = Path(tempfile.mkdtemp(prefix="turnkeeper-", dir="/tmp"))
            self._record.symlink_to(private)
            host = private / "data"
            host.symlink_to(data)
            self._shortcut = [private, host]
        # Port and hostaddr are spelled out so that PGPORT and PGHOSTADDR cannot lead elsewhere.
        self.url = f"postgresql://{ROLE}@/{DATABASE}?host={quote(str(host))}&port={PORT}&hostaddr="

    def keep_fresh(self) -> None:
        """Keep the shortcut from cleaners of /tmp, which remove whatever has not changed for days."""
        for path in self._shortcut:
            with suppress(FileNotFoundError):
                os.utime(path, follow_symlinks=False)

    def close(self) -> None:
        with suppress(FileNotFoundError):
            private = self._record.readlink()
            self._record.unlink()
            # A copy of a home carries the record of a shortcut that the original may still use.
            if (private / "data").readlink().parent == self._record.parent:
                shutil.rmtree(private)


def _suits_libpq(folder: Path) -> bool:
    socket = str(folder / SOCKET)
    # A comma separates hosts, and psycopg cannot encode a name that is not UTF-8.
    return "," not in socket and socket.isprintable() and len(os.fsencode(socket)) <= _LONGEST_SOCKET_PATH
