"""A real server that shares nothing with the user's own, and leaves nothing behind."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import turnkeeper

# -P keeps the current folder out of the path, where a user's own `turnkeeper.py` could be.
_TURNKEEPER = (sys.executable, "-P", "-c", "from turnkeeper.cli import main; main()")


class DidNotStart(Exception):
    pass


@dataclass(frozen=True)
class Throwaway:
    home: Path
    address: str
    # A link that signs in to its console.
    console: str

    def connect(self) -> turnkeeper.Keeper:
        """Every setting is given, so that none is taken from the environment."""
        return turnkeeper.connect(
            self.address,
            key=(self.home / "key").read_text(),
            namespace="",
            token="",
            tls_ca="",
            tls_cert="",
            tls_key="",
            connect_timeout=10,
            patience=10,
        )


@contextmanager
def throwaway_server() -> Iterator[Throwaway]:
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("TURNKEEPER_", "OTEL_"))
    }
    with (
        tempfile.TemporaryDirectory(prefix="turnkeeper-demo-") as home,
        subprocess.Popen(
            [*_TURNKEEPER, "serve", "--json", "--listen", "127.0.0.1:0"],
            env=kept | {"TURNKEEPER_HOME": home},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        ) as server,
    ):
        try:
            assert server.stdout
            if not (started := server.stdout.readline()):
                raise DidNotStart("The demo's server did not start.")
            said = json.loads(started)
            yield Throwaway(Path(home), said["address"], said["console"])
        finally:
            server.terminate()
            server.wait()
