"""Our folder in a Turnkeeper home: who may enter it, who holds it, and the URL of its Postgres.

The socket is inside this folder, so the folder's mode is what keeps other users from the database.
Both locks are flock(2) locks, which end with their holder however it dies.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from turnkeeper_server.embedded.errors import EmbeddedPostgresError, HomeInUse, explaining_os_errors

FOLDER = "embedded-postgres"


@contextmanager
def hold_folder(home: Path) -> Iterator[Path]:
    """Make the folder if need be, and keep every other server out of it."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = home / FOLDER
    folder.mkdir(mode=0o700, exist_ok=True)
    if (owner := folder.stat().st_uid) != os.geteuid():
        raise EmbeddedPostgresError(
            f"{folder} belongs to another user (uid {owner}). "
            "Run Turnkeeper as that user, or set TURNKEEPER_HOME to another folder."
        )
    folder.chmod(0o700)  # A copy or a restore may have opened it up.
    with (folder / "lock").open("a+") as lock:
        if not _try_lock(lock, fcntl.LOCK_EX):
            lock.seek(0)
            pid = lock.read()
            raise HomeInUse(home, int(pid) if pid else None)
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        yield folder


@contextmanager
def publish_url(folder: Path, url: str) -> Iterator[None]:
    """Let `running_url` find the URL. It has its own lock, so that looking never turns a server away."""
    draft, published = folder / "url.new", folder / "url"
    with draft.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(url, file=file, flush=True)
        draft.replace(published)
        try:
            yield
        finally:
            published.unlink(missing_ok=True)


def running_url(home: Path) -> str | None:
    """The URL of the embedded Postgres that a live server runs in `home`, or None if there is none."""
    with explaining_os_errors(home):
        try:
            with (home / FOLDER / "url").open() as file:
                return None if _try_lock(file, fcntl.LOCK_SH) else file.read().strip()
        except FileNotFoundError:
            return None


def _try_lock(file: TextIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
