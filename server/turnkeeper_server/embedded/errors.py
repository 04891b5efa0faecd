"""What can go wrong with the embedded Postgres. Each message says what to do next."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

OWN_POSTGRES = "pass --database-url to use a Postgres of your own"


class EmbeddedPostgresError(Exception):
    """The embedded Postgres cannot run. The message is written for the person who started it."""


class HomeInUse(EmbeddedPostgresError):
    """Another process runs the embedded Postgres of this home."""

    def __init__(self, home: Path, pid: int | None) -> None:
        super().__init__(
            f"Another Turnkeeper server (pid {pid or 'unknown'}) is using {home}. "
            "Stop it first, or set TURNKEEPER_HOME to another folder."
        )
        self.pid = pid


class WrongMajorVersion(EmbeddedPostgresError):
    """The data folder was written by another major version of Postgres."""

    def __init__(self, data: Path, found: str, expected: str) -> None:
        super().__init__(
            f"The data in {data} belongs to Postgres {found}, and this Turnkeeper embeds Postgres "
            f"{expected}. Nothing was changed. Convert the folder with pg_upgrade, or run Postgres "
            f"{found} on it yourself and pass --database-url."
        )


@contextmanager
def explaining_os_errors(home: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EmbeddedPostgresError(
            f"Cannot run the embedded Postgres in {home}: {error}. "
            f"Set TURNKEEPER_HOME to a folder that you can write to, or {OWN_POSTGRES}."
        ) from error
