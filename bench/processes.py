"""Starting, watching and stopping the programs that are measured."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click
import psutil

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 20
# A setting from the user's shell could change a default, or point a caller at a real server.
SETTINGS = ("TURNKEEPER_", "OTEL_", "ETCD_", "RESTATE_", "GRANIAN_", "DBOS_", "TEMPORAL_")

Command = Sequence[str | Path]


def clean_environment(**settings: str) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(SETTINGS)}
    return kept | {"no_proxy": HOST, "NO_PROXY": HOST} | settings


def build(*command: str | Path) -> None:
    if subprocess.run(command, cwd=ROOT, stdout=sys.__stderr__).returncode:
        raise click.ClickException(f"`{' '.join(map(str, command))}` failed.")


def set_up(language: str) -> None:
    """Has the Makefile provide what a client in this language is built with."""
    targets = {"typescript": "clients/typescript/node_modules/.installed", "go": "go"}
    build("make", "--silent", targets[language])


def free_addresses(count: int) -> list[str]:
    """Different HOST:PORT addresses on loopback that nothing listens on."""
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [f"{HOST}:{listener.getsockname()[1]}" for listener in listeners]


def listening(address: str) -> bool:
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        yield Path(folder)


@contextmanager
def running(
    command: Command, ready: Callable[[], bool], environment: Mapping[str, str] | None = None
) -> Iterator[psutil.Process]:
    """Run a server for the length of the block. If anything fails, show the end of its output."""
    with tempfile.NamedTemporaryFile(prefix="bench-", suffix=".log") as log, ExitStack() as last:
        try:
            with started(command, environment, stdout=log.fileno(), stderr=subprocess.STDOUT) as server:
                deadline = time.monotonic() + START_SECONDS
                while not ready():
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise click.ClickException(f"{command[0]} did not start.")
                    time.sleep(0.03)
                process = psutil.Process(server.pid)
                last.callback(_kill, family(process))  # Its children cannot be found once it has crashed.
                yield process
        except Exception:
            output = Path(log.name).read_text(errors="replace")[-4000:]
            click.echo(f"The last output of {command[0]}:\n{output}", err=True)
            raise


@contextmanager
def started(
    command: Command, environment: Mapping[str, str] | None, stdout: int, stderr: int | None = None
) -> Iterator[subprocess.Popen[str]]:
    """Start a program, and afterwards end it with all that it started."""
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment or clean_environment(),
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        text=True,
        start_new_session=True,  # Ctrl-C reaches only us, and we stop things in order.
    ) as process:
        try:
            yield process
        finally:
            members = family(psutil.Process(process.pid)) if process.poll() is None else []
            try:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(STOP_SECONDS)
            finally:
                _kill(members)


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # psutil also raises this for a reused process id.
            process.kill()


def family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def cpu_seconds(roles: Mapping[str, psutil.Process]) -> dict[str, float]:
    """The CPU time so far of each role's process and descendants, less those that have their own role."""
    families = {role: set(family(process)) for role, process in roles.items()}
    spent = dict.fromkeys(roles, 0.0)
    for member in set().union(*families.values()):
        nearest = min((role for role in roles if member in families[role]), key=lambda r: len(families[r]))
        with suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            spent[nearest] += times.user + times.system + times.children_user + times.children_system
    return spent
