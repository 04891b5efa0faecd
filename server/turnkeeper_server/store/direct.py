"""One namespace's tables, for the processes that go straight to Postgres: replay, verify and the follower."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.rows import TupleRow

from . import bodies
from .erasure import SHARED_DATA
from .namespaces import DURABLE
from .primary import parameters

Connection = psycopg.Connection[TupleRow]

_FEWEST_ROWS, _MOST_ROWS = 8, 512

_ROWS = """
select last, packed from turnkeeper.events where namespace = %s and last > %s order by last limit %s"""
_FILED = """
select e.packed from turnkeeper.topics t cross join lateral (
    select packed from turnkeeper.events where namespace = t.namespace and last = t.last limit 1
) e where t.namespace = %s and t.topic = %s order by t.last"""
# The same as the migrations make, for when someone has dropped them.
_PROJECTION_TABLES = {
    "projections": """
        create table turnkeeper.projections (
            namespace integer not null, open boolean not null, key text collate "C" not null,
            data bytea not null, primary key (namespace, key)
        ) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 100000);
        create index open_projections on turnkeeper.projections (namespace, key) where open;
        alter table turnkeeper.projections alter namespace set statistics 5, alter open set statistics 5,
            alter key set statistics 5, alter data set statistics 0""",
    "topics": """
        create table turnkeeper.topics (
            namespace integer not null, last bigint not null, topic text collate "C" not null,
            primary key (namespace, topic, last)
        );
        alter table turnkeeper.topics
            alter namespace set statistics 5, alter last set statistics 5, alter topic set statistics 5""",
    "names": """
        create table turnkeeper.names (
            namespace integer not null, ids boolean not null, after bigint not null, last bigint not null,
            text text collate "C" not null, primary key (namespace, ids, after)
        ) with (toast_tuple_target = 8160);
        alter table turnkeeper.names alter column text set storage external""",
}
_COLUMNS = {
    "events": {"last": "int8", "packed": "bytea"},
    "bodies": {"last": "int8", "data": "bytea"},
    "projections": {"key": "text", "open": "bool", "data": "bytea"},
    "topics": {"topic": "text", "last": "int8"},
}


def connect(url: str) -> Connection:
    return psycopg.connect(autocommit=True, prepare_threshold=None, **parameters(url, "turnkeeper-direct"))


def has_table(connection: Connection, table: str) -> bool:
    return connection.execute("select to_regclass(%s)", ["turnkeeper." + table]).fetchone() != (None,)


def namespace_ids(connection: Connection) -> dict[str, int]:
    return dict(connection.execute("select name, id from turnkeeper.namespaces order by name").fetchall())


def create_namespace(connection: Connection, name: str) -> int:
    """Inside a transaction that goes on to set its secret."""
    insert = "insert into turnkeeper.namespaces (name, secret) values (%s, '') on conflict do nothing"
    connection.execute(insert, [name])
    return namespace_ids(connection)[name]


class Namespace:
    def __init__(self, connection: Connection, id: int) -> None:
        self.connection, self.id = connection, id

    def _all(self, sql: str, *values: object) -> list[TupleRow]:
        return self.connection.execute(sql.encode(), (self.id, *values), binary=True).fetchall()

    def head(self) -> tuple[int, int]:
        """Its position and serial."""
        [(position, serial)] = self._all("select position, serial from turnkeeper.namespaces where id = %s")
        return position, serial

    def event_rows(self, after: int) -> Iterator[tuple[int, bytes]]:
        """Each page is a statement of its own: a long transaction would bloat the writer's hot rows."""
        count = _FEWEST_ROWS
        while rows := self._all(_ROWS, after, count):
            yield from rows
            after, count = rows[-1][0], min(4 * count, _MOST_ROWS)

    def event_rows_on(self, topic: str) -> list[bytes]:
        return [data for (data,) in self._all(_FILED, topic)]

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Within this, all tables are read as of one commit."""
        with self.connection.transaction():
            self.connection.execute("set transaction isolation level repeatable read, read only")
            yield

    def projections(self) -> Iterator[TupleRow]:
        return self._scan(
            "select key, open, data from turnkeeper.projections where namespace = %s order by key"
        )

    def topics(self) -> Iterator[TupleRow]:
        return self._scan(
            "select topic, last from turnkeeper.topics where namespace = %s order by topic, last"
        )

    def body_positions(self) -> Iterator[int]:
        sql = f"select last, {SHARED_DATA} from turnkeeper.bodies where namespace = %s"
        for last, shared in self._scan(sql):
            yield from bodies.decode(shared) if shared else (last,)

    def _scan(self, sql: str) -> Iterator[TupleRow]:
        """Only in a snapshot, whose end closes the cursor."""
        with self.connection.cursor("scan", binary=True) as cursor:
            cursor.execute(sql.encode(), [self.id])
            while rows := cursor.fetchmany(5_000):
                yield from rows

    @contextmanager
    def seized(self) -> Iterator[None]:
        """A transaction in which no writer commits, and after which the writer has to load its state anew."""
        with self.connection.transaction():
            self._all(f"update turnkeeper.namespaces set epoch = epoch + 1 where id = %s returning {DURABLE}")
            yield

    def set_head(self, position: int, serial: int, secret: bytes) -> None:
        sql = "update turnkeeper.namespaces set position = %s, serial = %s, secret = %s where id = %s"
        self.connection.execute(sql, [position, serial, secret, self.id])

    def clear_projections(self) -> None:
        for table, shape in _PROJECTION_TABLES.items():
            if not has_table(self.connection, table):
                self.connection.execute(shape.encode())
        for table in _PROJECTION_TABLES:
            self.connection.execute(
                f"delete from turnkeeper.{table} where namespace = %s".encode(), [self.id]
            )

    def load(self, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
        columns = _COLUMNS[table]
        sql = f"copy turnkeeper.{table} (namespace, {', '.join(columns)}) from stdin (format binary)"
        with self.connection.cursor() as cursor, cursor.copy(sql.encode()) as copy:
            copy.set_types(["int4", *columns.values()])
            for row in rows:
                copy.write_row((self.id, *row))
