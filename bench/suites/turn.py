"""The guarded turn, on Turnkeeper and its peers."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import click

from bench.chart import bars
from bench.measure import Measurement, measure
from bench.report import hardware, medians, print_table
from bench.systems import SYSTEMS

Case = tuple[str, int]  # A system and a number of callers.


def _systems(context: click.Context, option: click.Parameter, text: str) -> list[str]:
    choice = click.Choice(list(SYSTEMS), case_sensitive=False)
    return list(SYSTEMS) if text == "all" else [choice(item, option, context) for item in _items(text)]


def _loads(context: click.Context, option: click.Parameter, text: str) -> list[int]:
    return [click.IntRange(min=1)(item, option, context) for item in _items(text)]


def _items(text: str) -> list[str]:
    return list(dict.fromkeys(item.strip() for item in text.split(",")))


@click.command(context_settings={"show_default": True})
@click.option(
    "--systems", default="turnkeeper,etcd,restate", callback=_systems, help=f"{','.join(SYSTEMS)}, or all."
)
@click.option("--callers", "loads", default="1,64,512", callback=_loads, help="The loads to measure.")
@click.option("--seconds", default=4.0, type=click.FloatRange(min=0), help="For each measurement.")
@click.option("--rounds", default=5, type=click.IntRange(min=1), help="Figures are medians over these.")
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="Also draw this SVG.")
def main(systems: list[str], loads: list[int], seconds: float, rounds: int, chart: Path | None) -> None:
    """Time the guarded turn: a keyed send of 256 bytes, one owner taking it, an effect's intent and
    result, completion, and the reply. Every step is durable. Each caller has its own agent and session,
    and makes one turn at a time.

    In each round every system starts afresh and runs alone. The last line is JSON.
    """
    print(hardware(), flush=True)
    measured: dict[Case, list[Measurement]] = defaultdict(list)
    versions = {}
    for number in range(rounds):
        first = number % len(systems)
        for name in systems[first:] + systems[:first]:
            with SYSTEMS[name]() as system:
                versions[name] = system.version
                for callers in loads:
                    measurement = measure(system, callers, seconds)
                    measured[name, callers].append(measurement)
                    rate = measurement.speed["turns/s"]
                    click.echo(f"round {number + 1}: {name} at {callers}: {rate:,.0f} turns/s", err=True)

    print("; ".join(f"{name} {version}" for name, version in versions.items()))
    _print_tables(measured, f"median of {rounds} x {seconds:g} s")
    speeds = {case: medians([m.speed for m in each]) for case, each in measured.items()}
    if chart:
        chart.write_text(bars({n: {name: speeds[name, n]["turns/s"] for name in systems} for n in loads}))
    print()
    print(json.dumps(ratios(speeds)))


def _print_tables(measured: Mapping[Case, list[Measurement]], method: str) -> None:
    turns, growth = [], defaultdict(list)
    for (name, callers), rounds in sorted(measured.items(), key=lambda item: item[0][1]):
        case: dict[str, str | float] = {"system": name, "callers": callers}
        rates = [each.speed["turns/s"] for each in rounds]
        spread = {"range of turns/s": f"{min(rates):,.0f} to {max(rates):,.0f}"}
        cpu = {f"{role} µs": spent for role, spent in medians([each.cpu for each in rounds]).items()}
        turns.append(case | medians([each.speed for each in rounds]) | spread | cpu)
        if stored := medians([each.storage for each in rounds]):
            growth[name].append(case | {figure: grown for figure, grown in stored.items() if grown})
    print_table(f"Speed, and CPU per turn with the worker's counted as the caller's ({method})", turns)
    for name, rows in growth.items():
        print_table(f"Growth of {name}'s database per turn ({method})", rows)


def ratios(speeds: Mapping[Case, Mapping[str, float]]) -> dict[str, object]:
    """Turnkeeper's figures over its peers'. A ratio is null unless both sides were measured."""

    def ratio(figure: str, callers: int, peers: set[str]) -> float | None:
        theirs = [speeds[peer, callers][figure] for peer in peers if (peer, callers) in speeds]
        ours = speeds.get(("turnkeeper", callers))
        return round(ours[figure] / max(theirs), 3) if ours and theirs else None

    peers = set(SYSTEMS) - {"turnkeeper"}
    return {
        "vs_best_peer": {str(callers): ratio("turns/s", callers, peers) for callers in (64, 512)},
        "p50_vs_restate": ratio("p50 ms", 1, {"restate"}),
    }
