"""Writing a replay into a database. Each is one transaction, and is safe beside a running writer."""

import secrets
from collections.abc import Iterator
from itertools import islice

from turnkeeper import TurnkeeperError, exports

from ..events import kinds as ev
from ..events import packing
from ..store import bodies, direct
from .logs import ExportedLog, StoredLog
from .replica import Observer, Replica
from .verify import Bodies

_ERASED_AT_ONCE = 1_000


class NotEmpty(TurnkeeperError):
    pass


def rebuild(log: StoredLog, progress: Observer) -> Replica:
    """The writer goes on during the replay, and waits only while the rows are replaced."""
    replica = Replica(log)
    replica.advance(log.head(), replica.file, progress)
    with log.tables.seized():
        replica.advance(log.head(), replica.file, progress)
        _replace_projections(log.tables, replica)
    return replica


def _replace_projections(tables: direct.Namespace, replica: Replica) -> None:
    tables.clear_projections()
    tables.load("projections", replica.projections())
    tables.load("topics", replica.topics())


def restore(export: ExportedLog, connection: direct.Connection, name: str, progress: Observer) -> Replica:
    """The namespace gets a new secret, so no token or lease from before the export is good in it."""
    with connection.transaction():
        tables = direct.Namespace(connection, direct.create_namespace(connection, name))
        with tables.seized():
            if position := tables.head()[0]:
                raise NotEmpty(
                    f"The namespace {name!r} already has {position:,} events, and nothing was changed. "
                    "Restore into another database, or name another namespace with --namespace."
                )
            absent, last = Bodies(), ev.Event()

            def event_rows() -> Iterator[tuple[int, bytes]]:
                nonlocal last
                for events in export.rows(0, export.head()):
                    absent(events)
                    last = events[-1]
                    yield last.position, packing.encode(events)

            def body_rows() -> Iterator[tuple[int, bytes]]:
                for page in exports.read(export.path):
                    held = {p: (body.content_type, body.data) for p, body in sorted(page.bodies.items())}
                    for position in held:
                        absent.discard(position)
                    yield from bodies.pack(held)

            def erasure_rows() -> Iterator[tuple[int, bytes]]:
                nonlocal last
                positions = iter(absent)
                while some := tuple(islice(positions, _ERASED_AT_ONCE)):
                    last = ev.Erased(last.position + 1, last.at, last.serial + 1, bodies=some, by="restore")
                    yield last.position, packing.encode([last])

            tables.load("events", event_rows())
            tables.load("bodies", body_rows())
            tables.load("events", erasure_rows())
            tables.set_head(last.position, last.serial, secrets.token_bytes(32) + bytes.fromhex(export.tag))
            return rebuild(StoredLog(tables, name), progress)
