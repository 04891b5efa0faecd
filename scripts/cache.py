"""Where the tests keep programs that take long to get. Every checkout on a machine shares it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "turnkeeper-dev")


@contextmanager
def locked(name: str) -> Iterator[None]:
    """So that of several processes that need one program, only the first gets it."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
