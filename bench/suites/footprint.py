"""What a server costs when idle, with much pending, after a long history and on a slow disk; and the CLI."""

import compileall
import importlib
import statistics
import subprocess
import sys
import time
from pathlib import Path

import click
import psycopg
import uvloop

from bench import long_log
from bench.measure import measure
from bench.processes import cpu_seconds, scratch_folder
from bench.report import Row, hardware, medians, print_table
from bench.server import TURNKEEPER, Server, running_turnkeeper
from bench.shapes import each
from bench.systems import served_by

_PARTS = ("idle", "pending", "cli", "disk", "sustained", "history")
_IDLE_SECONDS = 20
_PENDING = 100_000
_COMMAND_RUNS = 30
_CALLERS = 512
_SECONDS = 4
_SUSTAINED_SECONDS = 60


@click.command(context_settings={"show_default": True})
@click.option("--only", type=click.Choice(_PARTS), multiple=True, help="Only these parts.")
@click.option("--events", default=10_000_000, type=click.IntRange(min=1), help="The long history.")
@click.option("--home", type=click.Path(path_type=Path), help="Keep that log here, and use it again.")
def main(only: tuple[str, ...], events: int, home: Path | None) -> None:
    """Measure memory, idle CPU, start-up, the command line, and what a slow disk and history cost."""
    print(hardware(), flush=True)
    parts = only or _PARTS
    if "idle" in parts:
        print_table(f"An idle server, over {_IDLE_SECONDS} s and without Postgres", [_idle()])
    if "pending" in parts:
        print_table("Pending dispatches of 256 bytes, 1,000 to a session", [_pending()])
    if "cli" in parts:
        print_table(f"Whole processes (median of {_COMMAND_RUNS}, interleaved)", _commands())
    if "disk" in parts:
        print_table("The guarded turn when each commit takes 5 ms more", _slow_disk())
    if "sustained" in parts:
        print_table(f"The guarded turn at {_CALLERS} callers, in a burst and then for long", _sustained())
    if "history" in parts:
        print_table(f"After a start, and then at {_CALLERS} callers (median of 3)", _history(events, home))


def _megabytes(server: Server) -> float:
    return float(server.roles["server"].memory_info().rss) / 1e6


def _idle() -> Row:
    with running_turnkeeper() as server:
        time.sleep(1)
        before = cpu_seconds(server.roles)["server"]
        time.sleep(_IDLE_SECONDS)
        spent = cpu_seconds(server.roles)["server"] - before
        return {"% of a core": 100 * spent / _IDLE_SECONDS, "MB": _megabytes(server)}


def _pending() -> Row:
    async def fill(server: Server) -> None:
        async with server.connect() as keeper:
            await keeper.policy("away")
            await each(
                _PENDING, lambda n: keeper.send("away", "x" * 256, key=f"k{n}", session=f"s{n // 1000}")
            )

    with scratch_folder() as home:
        with running_turnkeeper(home=home) as server:
            uvloop.run(fill(server))
            megabytes = _megabytes(server)
        start = time.perf_counter()
        with running_turnkeeper(home=home):
            return {"pending": _PENDING, "MB": megabytes, "s to start again": time.perf_counter() - start}


def _commands() -> list[Row]:
    for package in ("turnkeeper", "click", "grpc", "google.protobuf"):
        compileall.compile_dir(importlib.import_module(package).__path__[0], quiet=1)
    with (
        running_turnkeeper() as server,
        server.connect_sync() as keeper,
        keeper.enter("someone") as run,
    ):
        commands: dict[str, tuple[list[str | Path], dict[str, str]]] = {
            'python -c "import grpc"': ([sys.executable, "-c", "import grpc"], {}),
            "turnkeeper check": ([TURNKEEPER, "check"], {"TURNKEEPER_TOKEN": run.token}),
            "turnkeeper send": ([TURNKEEPER, "send", "someone", "hello"], {}),
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(_COMMAND_RUNS):
            for name, (command, settings) in commands.items():
                start = time.perf_counter()
                subprocess.run(command, env=server.environment | settings, capture_output=True, check=True)
                times[name].append(1000 * (time.perf_counter() - start))
    typical = {name: statistics.median(taken) for name, taken in times.items()}
    bare = next(iter(typical.values()))
    return [{"command": name, "ms": ms, "ratio": ms / bare} for name, ms in typical.items()]


def _slow_disk() -> list[Row]:
    with running_turnkeeper() as server:
        with psycopg.connect(server.database_url, autocommit=True) as database:
            # Postgres then sleeps before each flush of its log.
            database.execute("alter system set commit_delay = 5000")
            database.execute("alter system set commit_siblings = 0")
            database.execute("select pg_reload_conf()")
        return [
            {"callers": n} | dict(measure(served_by(server), n, _SECONDS).speed) for n in (1, 64, _CALLERS)
        ]


def _sustained() -> list[Row]:
    """A burst is over before the index of names, a vacuum or a checkpoint has to share the cores with it."""
    with running_turnkeeper() as server:
        return [
            {"seconds": seconds} | dict(measure(served_by(server), _CALLERS, seconds).speed)
            for seconds in (_SECONDS, _SUSTAINED_SECONDS)
        ]


def _history(events: int, home: Path | None) -> list[Row]:
    """The two logs are measured by turns, so that both meet the same noise."""
    empty, full = [], []
    with long_log.in_home(home, events) as long:
        for _ in range(3):
            with running_turnkeeper(home=long) as server:
                long_log.wait_for_index(server)
            with scratch_folder() as fresh:
                with running_turnkeeper(home=fresh):
                    pass
                empty.append(_after_start(fresh))
            full.append(_after_start(long))
    return [{"events": 0} | dict(medians(empty)), {"events": events} | dict(medians(full))]


def _after_start(home: Path) -> dict[str, float]:
    start = time.perf_counter()
    with running_turnkeeper(home=home) as server:
        ready = {"s to start": time.perf_counter() - start, "MB": _megabytes(server)}
        return ready | measure(served_by(server), _CALLERS, _SECONDS).speed | {"MB after": _megabytes(server)}
