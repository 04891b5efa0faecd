"""The guarded turn, through each client."""

import json
import sys
from collections import defaultdict
from pathlib import Path

import click

from bench.measure import Measurement, measure
from bench.processes import build, scratch_folder, set_up
from bench.report import Row, hardware, medians, print_table
from bench.server import running_turnkeeper
from bench.systems import System

CLIENTS = ("python-async", "python-sync", "typescript", "go")


def _built(client: str, folder: Path) -> list[str | Path]:
    """The command of a client's callers. Each finds the server through its environment."""
    if client == "typescript":
        set_up(client)
        build("npm", "--prefix", "clients/typescript", "run", "--silent", "build")
        return ["node", "clients/typescript/bench/turn.js"]
    if client == "go":
        set_up(client)
        build("go", "-C", "clients/go", "build", "-o", folder / "turn", "./internal/bench")
        return [folder / "turn"]
    module = "turnkeeper_sync" if client == "python-sync" else "turnkeeper"
    return [sys.executable, "-m", f"bench.callers.{module}", ""]


@click.command(context_settings={"show_default": True})
@click.option("--client", "clients", multiple=True, default=CLIENTS, type=click.Choice(CLIENTS))
@click.option("--callers", "loads", multiple=True, default=(1, 64), type=click.IntRange(min=1))
@click.option("--seconds", default=3.0, type=click.FloatRange(min=0), help="For each measurement.")
@click.option("--rounds", default=3, type=click.IntRange(min=1), help="Figures are medians over these.")
def main(clients: tuple[str, ...], loads: tuple[int, ...], seconds: float, rounds: int) -> None:
    """Time the guarded turn of the `turn` suite through each client, with callers and worker in one process.

    Each round has a new server. The last line is JSON.
    """
    print(hardware(), flush=True)
    measured: dict[tuple[int, str], list[Measurement]] = defaultdict(list)
    with scratch_folder() as folder:
        commands = {client: _built(client, folder) for client in clients}
        for _ in range(rounds):
            with running_turnkeeper() as server:
                for callers in loads:
                    for client, command in commands.items():
                        system = System(client, command, server.roles, None, server.environment)
                        measured[callers, client].append(measure(system, callers, seconds))

    rows = []
    for (callers, client), each in measured.items():
        case: Row = {"client": client, "callers": callers}
        cpu = {f"{role} µs": spent for role, spent in medians([one.cpu for one in each]).items()}
        rows.append(case | medians([one.speed for one in each]) | cpu)
    print_table(f"Speed, and CPU per turn (median of {rounds} x {seconds:g} s)", rows)
    print(json.dumps(rows))
