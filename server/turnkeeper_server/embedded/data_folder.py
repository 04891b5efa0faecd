"""Making the data folder, and checking one that is already there."""

import os
import shutil
import tempfile
from pathlib import Path

from turnkeeper_server.embedded.address import DATABASE, ROLE
from turnkeeper_server.embedded.errors import EmbeddedPostgresError, WrongMajorVersion
from turnkeeper_server.embedded.programs import MAJOR_VERSION, Programs

_DRAFT = "draft-"


def prepare(data: Path, programs: Programs, mark: str) -> None:
    for abandoned in data.parent.glob(f"{_DRAFT}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    if not data.exists():
        _create(data, programs, mark)
    _check_version(data)
    programs.hand_over(data)


def _create(data: Path, programs: Programs, mark: str) -> None:
    """Work in a draft and rename it, so that the data folder is either whole or absent."""
    draft = Path(tempfile.mkdtemp(prefix=f"{_DRAFT}{mark}-", dir=data.parent))
    programs.hand_over(draft)
    programs.run(
        "initdb",
        *("--pgdata", draft, "--username", ROLE, "--encoding=UTF8", "--locale=C"),
        *("--auth-local=trust", "--auth-host=reject", "--no-sync", "--no-instructions"),
    )
    programs.run(
        "postgres",
        *("--single", "-D", draft, "--fsync=off", "--exit_on_error=on", "postgres"),
        stdin=f"create database {DATABASE}\n",
    )
    programs.run("initdb", "--pgdata", draft, "--sync-only")
    draft.rename(data)
    for folder in data.parents[:2]:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _check_version(data: Path) -> None:
    try:
        found = (data / "PG_VERSION").read_text(errors="replace").strip()
    except FileNotFoundError:
        raise EmbeddedPostgresError(
            f"{data} is not a Postgres data folder: it has no PG_VERSION. "
            "Restore it from a backup, or move it away to start with an empty database."
        ) from None
    if found != MAJOR_VERSION:
        raise WrongMajorVersion(data, found, MAJOR_VERSION)
