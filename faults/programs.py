"""The programs that the suite needs. What the machine lacks is unpacked from Debian into a cache."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.cache import CACHE, locked
from turnkeeper_server.embedded import leave_root

TURNKEEPER = str(Path(sys.executable).with_name("turnkeeper"))
NOBODY = 65534

_UNPACKED = CACHE / "debian"


class MissingProgram(Exception):
    pass


def postgres(program: str) -> Path:
    return _found("usr/lib/postgresql/*/bin/initdb", "postgresql").with_name(program)


def pgbouncer() -> Path:
    return _found("usr/sbin/pgbouncer", "pgbouncer")


def libfaketime() -> Path:
    return _found("usr/lib/*/faketime/libfaketimeMT.so.1", "libfaketime")


def environment(**variables: str) -> dict[str, str]:
    """For a child. A setting from the user's shell could lead it to a real server."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("TURNKEEPER_", "OTEL_", "PG"))}
    libraries = os.pathsep.join(map(str, _UNPACKED.glob("*/usr/lib/*-linux-gnu")))
    return kept | ({"LD_LIBRARY_PATH": libraries} if libraries else {}) | variables


def unprivileged(*command: str | Path) -> list[str]:
    """Neither Postgres nor PgBouncer runs as root."""
    prefix = [sys.executable, "-I", "-S", leave_root.__file__, NOBODY, NOBODY] if os.geteuid() == 0 else []
    return [*map(str, prefix), *map(str, command)]


def _found(pattern: str, package: str) -> Path:
    for root in (Path("/"), _UNPACKED / package):
        if found := sorted(root.glob(pattern)):
            return found[-1]
    if not shutil.which("apt-get"):
        raise MissingProgram(f"The fault tests need Debian or Ubuntu, for its package {package}.")
    _UNPACKED.mkdir(parents=True, exist_ok=True)
    with locked("debian"):
        if not (_UNPACKED / package).exists():
            _unpack(package)
    return max((_UNPACKED / package).glob(pattern))


def _unpack(package: str) -> None:
    """Unpacked and not installed, so that this needs no root and starts no service."""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        folder = Path(scratch)
        (folder / "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]

        def run(*command: str | Path) -> str:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise MissingProgram(f"Cannot fetch {package}. Install it by hand.\n{done.stderr}")
            return done.stdout

        run(*apt, "update")
        plan = run(*apt, "install", "--simulate", "--no-install-recommends", package)
        run(*apt, "download", *re.findall(r"^Inst (\S+)", plan, re.MULTILINE))
        for archive in folder.glob("*.deb"):
            run("dpkg", "--extract", archive, "root")
        (folder / "root").rename(_UNPACKED / package)
