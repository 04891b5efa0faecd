"""`python -m faults`, or `make faults`."""

import asyncio
import json
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import click

from .programs import MissingProgram
from .trial import Trial, Verdict

_CONTROL_FAULTS = 10


def _run(faults: int, workers: int, seed: int, heeds_fences: bool) -> Verdict:
    folder = Path(tempfile.mkdtemp(prefix="turnkeeper-faults-"))

    def report(line: str) -> None:
        click.echo(f"{time.monotonic():.3f} {line}", err=True)

    try:
        verdict = asyncio.run(Trial(folder, workers, seed, heeds_fences).run(faults, report))
    except MissingProgram as error:
        raise click.ClickException(str(error)) from None
    for violation in verdict.violations:
        click.echo(violation if heeds_fences else f"In the control: {violation}")
    if verdict.violations and heeds_fences:
        click.echo(f"The logs and histories are in {folder}")
    else:
        shutil.rmtree(folder)
    return verdict


@click.command()
@click.option("--faults", default=100, show_default=True, type=click.IntRange(1))
@click.option("--workers", default=6, show_default=True, type=click.IntRange(3), help="Processes.")
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Chooses the faults.")
def main(faults: int, workers: int, seed: int) -> None:
    """Break a cluster again and again, and check what its clients saw. The last line is JSON."""
    click.echo("The control: a resource that ignores fences.", err=True)
    control = _run(_CONTROL_FAULTS, workers, seed, heeds_fences=False)
    caught = sum(violation.startswith("update lost") for violation in control.violations)
    if not caught:
        click.echo("The control lost no update, so this suite proves nothing.")
    click.echo("The trial: a resource that heeds them.", err=True)
    verdict = _run(faults, workers, seed, heeds_fences=True)
    summary = {
        "faults": sum(verdict.faults.values()),
        "turns": verdict.turns,
        "violations": len(verdict.violations),
        "control_violations": caught,
        "stale_tokens_refused": verdict.stale_tokens_refused,
        "stale_writes_fenced": verdict.stale_writes_fenced,
        "seed": seed,
        "kinds": verdict.faults,
    }
    click.echo(json.dumps(summary))
    sys.exit(bool(verdict.violations or not caught))


main()
