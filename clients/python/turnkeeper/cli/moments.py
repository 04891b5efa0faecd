"""Points in a log as people type them, and as they are shown."""

from __future__ import annotations

import re
import sys
import time
from bisect import bisect_left, bisect_right
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from turnkeeper.cli.invocation import SECONDS

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_DAYS_AGO = {"today": 0, "yesterday": 1}


class Moment(NamedTuple):
    """A position or, with `is_time`, microseconds since 1970."""

    value: int
    is_time: bool = False

    def last_up_to(self, head: int, time_of: Callable[[int], int]) -> int:
        """The last position at or before this moment."""
        if self.is_time:
            # Times are shown to the millisecond, and one that was shown must include its event.
            return bisect_right(range(1, head + 1), self.value + 999, key=time_of)
        return min(self.value, head)

    def last_before(self, head: int, time_of: Callable[[int], int]) -> int:
        if self.is_time:
            return bisect_left(range(1, head + 1), self.value, key=time_of)
        return max(0, self.value - 1)


class _Moments(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, positions: bool) -> None:
        self.positions = positions
        self.name = "position|time" if positions else "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Moment:
        text = " ".join(str(value).lower().split())
        if self.positions and text.isascii() and text.isdigit() and len(text) < 19:
            return Moment(int(text))
        if text == "now":
            return Moment(time.time_ns() // 1000, True)
        if text in _DAYS_AGO:
            text = str(date.today() - timedelta(_DAYS_AGO[text]))
        elif clock_time := re.fullmatch(r"(\d\d?):([\d:.]+)", text):
            text = f"{date.today()} {clock_time[1]:0>2}:{clock_time[2]}"
        if "-" in text:
            with suppress(ValueError, OverflowError):
                written = text.upper().replace(" UTC", "Z").replace("Z", "+00:00")
                return _time(datetime.fromisoformat(written).timestamp())
        if (span := re.sub(r"(?i)\s+ago$", "", str(value).strip()))[-1:].isalpha():
            with suppress(click.BadParameter):
                return _time(time.time() - SECONDS.convert(span, param, ctx))
        examples = "2026-03-01, '2026-03-01 14:05', 2026-03-01T13:05Z, 14:05, or 2h for two hours ago"
        self.fail(
            f"{value!r} is not a {'position or a ' * self.positions}time, such as {examples}.", param, ctx
        )


def _time(seconds: float) -> Moment:
    return Moment(max(1, round(seconds * 1e6)), True)


MOMENT, TIME = _Moments(positions=True), _Moments(positions=False)


def clock(at: int) -> str:
    """Local time, to the millisecond."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at // 1_000_000)) + f".{at // 1000 % 1000:03}"


@contextmanager
def progress(label: str, head: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the position reached. Only a terminal shows anything."""
    if not sys.stderr.isatty():
        yield lambda position: None
        return
    steps = max(1, head // 200)
    with click.progressbar(length=head, label=label, file=sys.stderr, update_min_steps=steps) as bar:
        reached = 0

        def advance(position: int) -> None:
            nonlocal reached
            bar.update(position - reached)
            reached = position

        yield advance
        bar.finish()
        bar.render_progress()
