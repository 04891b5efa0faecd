"""python -m tests.simulation --steps N --seed S"""

import itertools
import sys
import traceback
from collections import Counter

import click
from google.protobuf.text_format import MessageToString

from tests.simulation.coverage import EXPECTED
from tests.simulation.world import simulate


def _print_history(history):
    for kind, thing in history:
        if isinstance(thing, tuple):
            event = thing[0]
            print(event.position, kind, event.dispatch, _line(getattr(event, kind)))
        elif kind in ("asked", "interrupted", "answered"):
            print(f"  {kind} {thing.method}", _line(thing.answer if kind == "answered" else thing.request))
        elif kind != "decided":
            print(" ", kind, thing or "")


def _line(message):
    return MessageToString(message, as_one_line=True)


@click.command()
@click.option("--steps", default=1, help="Run seeds until this many calls, ticks and faults are done.")
@click.option("--seed", default=0, help="The first seed.")
@click.option("--failures", default=1, help="Stop after this many failed seeds.")
@click.option("--trace", is_flag=True, help="Print every call, event and answer.")
def main(steps, seed, failures, trace):
    """Drives the core with random clients and faults, and checks the six promises."""
    coverage, done, failed = Counter(), 0, []
    for current in itertools.count(seed):
        try:
            world = simulate(current, _print_history) if trace else simulate(current)
            coverage += world.network.coverage
            done += world.steps
        except Exception:
            failed.append(current)
            print(f"Seed {current} failed. Watch it with --seed {current} --trace.", flush=True)
            print(traceback.format_exc(-3), flush=True)
        if done >= steps or len(failed) >= failures:
            break
        if current % 100 == 99:
            print(f"Seed {current}: {done:,} steps", flush=True)
    for name in sorted({*EXPECTED, *coverage}):
        print(f"{coverage[name]:>12,} {name}")
    print(f"Seeds {seed} to {current}: {done:,} steps passed. Failed seeds: {failed or 'none'}.")
    sys.exit(bool(failed))


main()
