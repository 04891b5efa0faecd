"""How figures are summed up and printed."""

import os
import platform
import re
import statistics
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

Row = dict[str, str | float]


def medians(rounds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {figure: statistics.median(each[figure] for each in rounds) for figure in rounds[0]}


def print_table(title: str, rows: Sequence[Mapping[str, str | float]]) -> None:
    """Print a Markdown table whose columns are the rows' keys. A row may lack some."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([_cell(row.get(column, "")) for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for first, *rest in lines:
        print("|", " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]), "|", flush=True)


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.2f}"


def hardware() -> str:
    return (
        f"{_processor()}, {psutil.cpu_count()} cores shared by callers and servers,"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB, fsync {_fsync_ms():.2f} ms,"
        f" load average {psutil.getloadavg()[0]:.1f}, {platform.system()} {platform.release()},"
        f" Python {platform.python_version()}"
    )


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    model = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return model[1] if model else platform.machine()


def _fsync_ms() -> float:
    """The median cost of a small durable append on the disk that holds the servers' data."""
    times = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(50):
            start = time.perf_counter()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000
