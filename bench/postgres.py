"""What a Postgres has spent: its processes and its storage."""

import psutil
import psycopg
from psycopg import sql


def postmaster(url: str) -> psutil.Process:
    """The parent of all the processes of a Postgres on this machine."""
    with psycopg.connect(url) as database:
        return psutil.Process(psutil.Process(database.info.backend_pid).ppid())


def storage(url: str) -> dict[str, float]:
    """The rows of each table, the bytes of all tables with their indexes, and the WAL ever written."""
    with psycopg.connect(url, autocommit=True) as database:
        tables = database.execute(
            "select schemaname, relname, pg_total_relation_size(relid) from pg_stat_user_tables order by 2"
        ).fetchall()
        figures: dict[str, float] = {}
        for schema, table, _ in tables:
            count = sql.SQL("select count(*) from only {}").format(sql.Identifier(schema, table))
            [(figures[f"{table} rows"],)] = database.execute(count)
        [(wal,)] = database.execute("select pg_current_wal_insert_lsn() - '0/0'")
        return figures | {"table bytes": sum(size for *_, size in tables), "WAL bytes": float(wal)}
