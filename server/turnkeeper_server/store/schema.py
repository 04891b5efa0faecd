"""Bringing a database to the shape that this version needs."""

from pathlib import Path

import psycopg

from .primary import parameters

# The newest migration. Knowing it here spares an ordinary start the import of Alembic.
REVISION = "0003"
OLDEST_POSTGRES = 15

MIGRATIONS = Path(__file__).parent.parent / "migrations"
_LOCK = 0x7475726E6B656570


class UnsuitableDatabase(Exception):
    pass


def migrate(url: str) -> None:
    with psycopg.connect(**parameters(url)) as connection:
        major = connection.info.server_version // 10_000
        if major < OLDEST_POSTGRES:
            raise UnsuitableDatabase(
                f"This is Postgres {major}. Turnkeeper needs {OLDEST_POSTGRES} or later."
            )
        if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise UnsuitableDatabase(
                f"The database is in {encoding}. Make one with `createdb --encoding UTF8`."
            )
        if _revision(connection) == REVISION:
            return
    upgrade(url)


def _revision(connection: psycopg.Connection) -> str:
    if connection.execute("select to_regclass('turnkeeper.alembic_version')").fetchone() == (None,):
        return ""
    [(revision,)] = connection.execute("select version_num from turnkeeper.alembic_version").fetchall()
    if revision > REVISION:
        raise UnsuitableDatabase(
            f"A later Turnkeeper has migrated this database to {revision}, and this one knows up to "
            f"{REVISION}. Upgrade Turnkeeper."
        )
    return str(revision)


def upgrade(url: str, revision: str = REVISION) -> None:
    import sqlalchemy
    from alembic import command
    from alembic.config import Config

    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(**parameters(url), prepare_threshold=None),
        poolclass=sqlalchemy.NullPool,
    )
    try:
        with engine.begin() as connection:
            # Servers that start together migrate one after the other, and all but the first find nothing to
            # do.
            connection.exec_driver_sql(f"select pg_advisory_xact_lock({_LOCK})")
            if connection.exec_driver_sql("select to_regnamespace('turnkeeper')").scalar() is None:
                connection.exec_driver_sql("create schema turnkeeper")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, revision)
    except sqlalchemy.exc.DBAPIError as error:
        raise error.orig or error from None
