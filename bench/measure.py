"""One measurement of one system at one load."""

import json
import select
import subprocess
from dataclasses import dataclass

import click
import psutil

from bench.driver import Timing
from bench.postgres import storage
from bench.processes import STOP_SECONDS, cpu_seconds, started
from bench.systems import System

PATIENCE_SECONDS = 180


@dataclass(frozen=True)
class Measurement:
    speed: dict[str, float]
    cpu: dict[str, float]  # Microseconds per turn, by role.
    storage: dict[str, float]  # Growth per turn.


def measure(system: System, callers: int, seconds: float) -> Measurement:
    def stored() -> dict[str, float]:
        return storage(system.database_url) if system.database_url else {}

    command = [*system.caller, str(callers), str(seconds)]
    with started(command, system.environment, stdout=subprocess.PIPE) as caller:
        assert caller.stdin
        roles = {"caller": psutil.Process(caller.pid)} | system.roles
        _next_line(caller, PATIENCE_SECONDS)
        # Counting rows costs the database CPU, so it stays outside the two readings of CPU.
        stored_before, cpu_before = stored(), cpu_seconds(roles)
        print(file=caller.stdin, flush=True)
        timing = Timing(**json.loads(_next_line(caller, seconds + PATIENCE_SECONDS)))
        cpu_after, stored_after = cpu_seconds(roles), stored()
        caller.stdin.close()
        if caller.wait(STOP_SECONDS):
            raise click.ClickException("The callers failed as they closed.")

    turns = len(timing.latencies)
    cpu = {role: (cpu_after[role] - cpu_before[role]) / turns * 1e6 for role in roles}
    # Most systems' workers live in the callers' process, so a separate one is counted there too.
    cpu["caller"] += cpu.pop("worker", 0)
    return Measurement(
        {
            "turns/s": timing.per_second,
            "p50 ms": timing.percentile_ms(50),
            "p99 ms": timing.percentile_ms(99),
        },
        {"total": sum(cpu.values())} | cpu,
        {figure: (stored_after[figure] - before) / turns for figure, before in stored_before.items()},
    )


def _next_line(caller: subprocess.Popen[str], seconds: float) -> str:
    assert caller.stdout
    if not select.select([caller.stdout], [], [], seconds)[0]:
        raise click.ClickException(f"The callers did not finish in {seconds:.0f} seconds.")
    if not (line := caller.stdout.readline()):
        raise click.ClickException("The callers failed.")
    return line
