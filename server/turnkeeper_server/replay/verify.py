"""Checks a log, and compares what is stored beside it with its replay."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any

import msgspec

from ..core import ids
from ..events import kinds as ev
from .logs import Difference, Log, StoredLog
from .promises import Promises
from .replica import Observer, Replica
from .scratch import Positions

_REBUILD = "`turnkeeper replay --rebuild` makes the projections anew from the log."


class Bodies(Positions):
    """An observer that collects the positions of the bodies which the log says are stored."""

    def __call__(self, events: list[ev.Event]) -> None:
        for event in events:
            if event.body_size is not None:
                self.add(event.position)
            elif isinstance(event, ev.Erased):
                for position in event.bodies:
                    self.discard(position)


def verify(log: Log, progress: Observer) -> tuple[int, int]:
    """Returns how many events and rows were checked, or raises the first Difference."""
    replica, promises, bodies = Replica(log), Promises(), Bodies()
    if not isinstance(log, StoredLog):
        replica.advance(log.head(), promises, progress)
        promises.conclude()
        return replica.state.position, 0
    observers = (promises, replica.file, bodies, progress)
    # A snapshot keeps Postgres from cleaning up after the writer, so most of the work comes before it.
    replica.advance(log.head(), *observers)
    tables = log.tables
    with tables.snapshot():
        head, serial = tables.head()
        replica.advance(head, *observers)
        promises.conclude()
        if beyond := next(tables.event_rows(head), None):
            raise Difference(f"The log's head is at {head}, but there are events up to {beyond[0]}.")
        if serial != replica.state.serial:
            raise Difference(
                f"The head's serial is {serial}, but the last event's is {replica.state.serial}."
            )
        rows = _compare(tables.projections(), replica.projections(), 1, _row_name, _changed_field(replica))
        rows += _compare(tables.topics(), replica.topics(), 2, _topic_name, lambda *rows: "")
        for position in tables.body_positions():
            bodies.discard(position)
        for position in bodies:
            raise Difference(f"The body of event {position} is gone, and no erasure is logged.")
    return head, rows


Row = tuple[Any, ...]


def _compare(
    stored: Iterator[Row],
    replayed: Iterator[Row],
    key_columns: int,
    name: Callable[[Row], str],
    detail: Callable[[Row, Row], str],
) -> int:
    """Both come in the order of their keys."""
    count = 0
    for ours, true in zip_longest(stored, replayed):
        if ours != true:
            if ours is None or (true is not None and true[:key_columns] < ours[:key_columns]):
                raise Difference(f"{name(true)} is missing from the projections. {_REBUILD}")
            if true is None or true[:key_columns] > ours[:key_columns]:
                raise Difference(f"{name(ours)} is stored, but no event made it. {_REBUILD}")
            raise Difference(f"{name(ours)} differs from its replay: {detail(ours, true)}. {_REBUILD}")
        count += 1
    return count


def _row_name(row: Row) -> str:
    return f"The row {row[0].replace(ids.SEPARATOR, ' ')!r}"


def _topic_name(row: Row) -> str:
    return f"The topic {row[0]!r} at position {row[1]}"


def _changed_field(replica: Replica) -> Callable[[Row, Row], str]:
    def detail(ours: Row, true: Row) -> str:
        try:
            stored, replayed = (
                msgspec.structs.asdict(replica.state.decode(key, data)) | {"open": is_open}
                for key, is_open, data in (ours, true)
            )
        except (msgspec.DecodeError, UnicodeDecodeError):
            return "it cannot be read"
        for field, value in replayed.items():
            if stored[field] != value:
                return f"`{field}` is {stored[field]!r}, and the log says {value!r}"
        return "it is encoded otherwise"

    return detail
