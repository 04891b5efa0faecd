"""A namespace's log, in a database or in an export file."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from turnkeeper import exports
from turnkeeper.v1.forensics_pb2 import ExportResponse

from ..core import topics
from ..events import kinds as ev
from ..events import packing
from ..events.messages import from_message
from ..store import direct, log
from .scratch import scratch_database

_TAG = re.compile("[0-9a-f]{16}")


class Difference(Exception):
    """The log, or what is stored beside it, is not as it must be."""


def missing(first: int, last: int) -> Difference:
    which = f"Event {first} is" if first >= last else f"Events {first} to {last} are"
    return Difference(f"{which} missing from the log.")


def inapplicable(event: ev.Event) -> Difference:
    return Difference(f"Event {event.position} ({event.KIND}) does not follow from the events before it.")


class Log(ABC):
    name: str

    @abstractmethod
    def head(self) -> int: ...

    @abstractmethod
    def _rows(self, after: int) -> Iterator[tuple[int, bytes]]: ...

    @abstractmethod
    def _rows_on(self, topic: str) -> Iterable[bytes]: ...

    def rows(self, after: int, until: int) -> Iterator[list[ev.Event]]:
        """The events between two positions, as they are stored together. A gap is a Difference."""
        if after >= until:
            return
        for last, data in self._rows(after):
            try:
                events = packing.decode(data)
            except packing.UnknownEvent as unknown:
                raise Difference(str(unknown)) from None
            except (msgspec.DecodeError, UnicodeDecodeError):
                raise Difference(f"The events that end at position {last} cannot be read.") from None
            if events and events[0].position <= after:
                events = [event for event in events if event.position > after]
            for event in events:
                after += 1
                if event.position != after:
                    raise missing(after, event.position - 1)
            if after != last:
                raise missing(after + 1, last)
            if after >= until:
                yield events[: len(events) - (after - until)]
                return
            yield events
        raise missing(after + 1, until)

    def time_of(self, position: int) -> int:
        return next(self.rows(position - 1, position))[0].at

    def events_of(self, dispatch: str, before: int) -> list[ev.Event]:
        rows = map(packing.decode, self._rows_on(topics.cohort(dispatch)))
        return [e for row in rows for e in row if e.dispatch == dispatch and e.position < before]


class StoredLog(Log):
    def __init__(self, tables: direct.Namespace, name: str) -> None:
        self.tables, self.name = tables, name

    def head(self) -> int:
        return self.tables.head()[0]

    def _rows(self, after: int) -> Iterator[tuple[int, bytes]]:
        return self.tables.event_rows(after)

    def _rows_on(self, topic: str) -> Iterable[bytes]:
        return self.tables.event_rows_on(topic)


def _check(path: Path, page: ExportResponse) -> None:
    size = page.ByteSize()
    page.DiscardUnknownFields()
    if page.ByteSize() != size:
        raise exports.BadExport(f"{path} needs a later Turnkeeper.")
    with_bodies = {e.position for e in page.events if e.HasField("body_size") and e.position <= page.head}
    storable = all(e.HasField("kind") and not e.admitted.work.HasField("body") for e in page.events)
    if not (storable and _TAG.fullmatch(page.tag) and page.head >= 0 and with_bodies.issuperset(page.bodies)):
        raise exports.BadExport(f"{path} has a page that no server gave. Make a new export.")


class ExportedLog(Log):
    """Reads the whole file first, so that damage shows before anything is done. Bodies stay in the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._copy = copy = scratch_database(
            "create table events (last integer primary key, data)",
            "create table topics (topic, last, primary key (topic, last)) without rowid",
        )
        for page in exports.read(path):
            self.name, self.tag, self._head = page.namespace, page.tag, page.head
            _check(path, page)
            for last, data, filed in log.pack(list(map(from_message, page.events))):
                copy.execute("insert or replace into events values (?, ?)", (last, data))
                copy.executemany("insert or ignore into topics values (?, ?)", [(t, last) for t in filed])

    def head(self) -> int:
        return self._head

    def _rows(self, after: int) -> Iterator[tuple[int, bytes]]:
        return self._copy.execute("select last, data from events where last > ? order by last", [after])

    def _rows_on(self, topic: str) -> Iterable[bytes]:
        sql = "select data from topics join events using (last) where topic = ? order by last"
        return [data for (data,) in self._copy.execute(sql, [topic])]
