"""Whether an operation costs more when there is ten times as much of the work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import click
import uvloop

from bench.report import Row, hardware, medians, print_table
from bench.server import Server, running_turnkeeper
from bench.shapes import SHAPES, Shape
from turnkeeper.v1 import admin_pb2


@click.command(context_settings={"show_default": True})
@click.option("--only", default="", help="Only the shapes whose names hold this.")
@click.option("--rounds", default=3, type=click.IntRange(min=1), help="Figures are medians over these.")
def main(only: str, rounds: int) -> None:
    """Time shapes of work through the async SDK, each at its size and at a tenth of it."""
    print(hardware(), flush=True)
    rows: list[Row] = []
    for shape in (shape for shape in SHAPES if only in shape.name):
        sizes = (shape.size // 10, shape.size)
        with running_turnkeeper() as server:
            uvloop.run(_microseconds(server, shape, sizes[0], "warm-up"))
            figures = medians(
                [
                    {
                        str(size): uvloop.run(_microseconds(server, shape, size, f"r{number}-{size}"))
                        for size in sizes
                    }
                    for number in range(rounds)
                ]
            )
        small, large = figures.values()
        rows.append(
            {
                "shape": shape.name,
                "size": shape.size,
                "µs each": large,
                "at a tenth": small,
                "ratio": large / small,
            }
        )
        click.echo(f"{shape.name}: {large:,.0f} µs, and {small:,.0f} at a tenth", err=True)
    print_table(f"Elapsed time for each operation (median of {rounds})", rows)


async def _microseconds(server: Server, shape: Shape, size: int, namespace: str) -> float:
    taken: list[float] = []

    @contextmanager
    def timed(operations: int) -> Iterator[None]:
        start = time.perf_counter()
        yield
        taken.append((time.perf_counter() - start) / operations * 1e6)

    async with server.connect() as keeper:
        await keeper.call(admin_pb2.CreateNamespaceRequest(name=namespace))
    await shape.play(partial(server.connect, namespace=namespace), size, timed)
    return taken[0]
