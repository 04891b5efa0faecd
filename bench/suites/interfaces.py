"""What each feature costs through each interface, at a usual size and at ten times that."""

import compileall
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

import turnkeeper
from bench.features import FEATURES, Feature
from bench.interfaces import Interface, clients, drivers, gates, mcp
from bench.report import Row, hardware, print_table
from bench.scene import USUAL, scaled, staged

INTERFACES: dict[str, type[Interface]] = {
    "sync SDK": clients.Sdk,
    "TypeScript": drivers.TypeScript,
    "Go": drivers.Go,
    "unary gRPC": clients.Grpc,
    "CLI": clients.Cli,
    "CLI work": clients.Work,
    "MCP tools, stdio": mcp.Tools,
    "MCP tools, HTTP": mcp.HttpTools,
    "MCP, bare": mcp.BareMcp,
    "MCP gate": mcp.McpGate,
    "HTTP, bare": gates.BareHttp,
    "HTTP gate": gates.HttpGate,
    "SQL, bare": gates.BareSql,
    "SQL gate": gates.SqlGate,
    "git, bare": gates.BareGit,
    "git gate": gates.GitGate,
    "console": clients.Console,
}
_MOST_ROUNDS = 200


@click.command(context_settings={"show_default": True})
@click.option("--only", multiple=True, help="Only where 'INTERFACE: FEATURE' holds this. Repeatable.")
@click.option("--seconds", default=1.5, type=click.FloatRange(min=0), help="For each row.")
@click.option("--rounds", default=5, type=click.IntRange(min=1), help="The fewest for each row.")
@click.option("--scale", default=1.0, type=click.FloatRange(0, 1), help="Shrink every size.")
def main(only: tuple[str, ...], seconds: float, rounds: int, scale: float) -> None:
    """Time each feature through each interface that has it, one call at a time.

    There are two servers. The second has ten times the history, sessions, agents and unfinished work, and
    gets calls of ten times the size. They are called by turns, and figures are medians.
    """
    chosen = {name: features for name in INTERFACES if (features := _features_of(name, only))}
    if not chosen:
        raise click.BadParameter("No row is called that. Try 'CLI', 'gate' or ': send'.", param_hint="--only")
    print(hardware(), flush=True)
    compileall.compile_dir(Path(turnkeeper.__file__).parent, quiet=1)  # As an installed package is.
    print(f"Usual: {', '.join(f'{scaled(size, scale):,} {what}' for what, size in USUAL.items())}.")
    with staged(scale) as usual, staged(10 * scale) as tenfold:
        for name, features in chosen.items():
            with usual.new_run(), tenfold.new_run(), ExitStack() as stack:
                pair = [stack.enter_context(INTERFACES[name](scene)) for scene in (usual, tenfold)]
                print_table(name, [_row(feature, pair, seconds, rounds) for feature in features])


def _features_of(interface: str, only: Sequence[str]) -> list[Feature]:
    return [
        feature
        for feature in FEATURES
        if hasattr(INTERFACES[interface], feature.verb)
        and any(part.lower() in f"{interface}: {feature.name}".lower() for part in only or [""])
    ]


def _row(feature: Feature, pair: Sequence[Interface], seconds: float, rounds: int) -> Row:
    taken: list[list[float]] = []
    deadline = time.monotonic() + seconds
    while len(taken) < rounds or (time.monotonic() < deadline and len(taken) < _MOST_ROUNDS):
        taken.append([_milliseconds(feature, interface) for interface in pair])
    usual, tenfold = map(statistics.median, zip(*taken, strict=True))
    size = f"{scaled(feature.size, pair[0].scene.scale):,} {feature.unit}" if feature.unit else ""
    return {"feature": feature.name, "usual": size, "ms": usual, "tenfold": tenfold, "ratio": tenfold / usual}


def _milliseconds(feature: Feature, interface: Interface) -> float:
    taken: list[float] = []

    def call(*arguments: object) -> Any:
        start = time.perf_counter()
        answer = getattr(interface, feature.verb)(*arguments)
        taken.append(time.perf_counter() - start)
        return answer

    feature.play(interface.scene, scaled(feature.size, interface.scene.scale), call)
    [seconds] = taken
    return seconds * 1000
