"""For the commands that go straight to Postgres, with or without a server."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from turnkeeper import TurnkeeperError, settings
from turnkeeper.cli.invocation import options
from turnkeeper.cli.moments import progress

if TYPE_CHECKING:
    from ..replay.logs import Log, StoredLog
    from ..replay.replica import Observer
    from ..store.direct import Connection

database_options = options(
    click.option(
        "--database-url",
        metavar="URL",
        envvar="TURNKEEPER_DATABASE_URL",
        help="Without it, the embedded Postgres in TURNKEEPER_HOME, whether or not its server runs.",
    ),
    click.option("--namespace", metavar="NAME", help="Without it, TURNKEEPER_NAMESPACE or `default`."),
)


def chosen_namespace(given: str | None, otherwise: str = "default") -> str:
    return (given or os.environ.get("TURNKEEPER_NAMESPACE", "")).strip().lower() or otherwise


@contextmanager
def opened_log(
    export: Path | None, url: str | None, namespace: str | None, *, migrate: bool = False
) -> Iterator["Log"]:
    """The file's, or else the database's."""
    import sqlite3

    from ..replay.logs import ExportedLog

    try:
        if export:
            yield ExportedLog(export)
        else:
            with connected(url, migrate=migrate) as connection:
                yield _stored_log(connection, chosen_namespace(namespace))
    except sqlite3.OperationalError as error:
        raise TurnkeeperError(
            f"Cannot use a temporary file ({error}). Set SQLITE_TMPDIR to a folder with more room."
        ) from None


@contextmanager
def showing_progress(label: str, last: int) -> Iterator["Observer"]:
    with progress(label, last) as reach:
        yield lambda events: reach(events[-1].position)


@contextmanager
def connected(url: str | None, *, migrate: bool = False, create: bool = False) -> Iterator["Connection"]:
    import psycopg

    from ..embedded import EmbeddedPostgres, EmbeddedPostgresError, running_url
    from ..embedded.home import FOLDER
    from ..store import direct, schema

    home = settings.home()
    try:
        with ExitStack() as stack:
            if not (url := url or running_url(home)):
                if not (create or (home / FOLDER).exists()):
                    raise TurnkeeperError(
                        f"There is no database in {home}. Set TURNKEEPER_HOME to the server's home, "
                        "or pass the server's --database-url."
                    )
                url = stack.enter_context(EmbeddedPostgres(home)).url
            connection = stack.enter_context(direct.connect(url))
            if not (create or direct.has_table(connection, "events")):
                raise TurnkeeperError("No Turnkeeper has used this database. Check the name in its URL.")
            if migrate:
                schema.migrate(url)
            yield connection
    except (EmbeddedPostgresError, schema.UnsuitableDatabase) as error:
        raise TurnkeeperError(str(error)) from None
    except psycopg.errors.UndefinedTable as error:
        missing = error.diag.message_primary
        raise TurnkeeperError(
            f"A table is missing: {missing}. `turnkeeper replay --rebuild` makes projections."
        ) from None
    except psycopg.Error as error:
        # libpq quotes a URL that it cannot parse, password and all.
        unparsed = isinstance(error, psycopg.ProgrammingError) and not error.sqlstate
        detail = "it is not a postgresql:// URL" if unparsed else str(error).strip()
        raise TurnkeeperError(f"Cannot use the database: {detail}") from None


def _stored_log(connection: "Connection", name: str) -> "StoredLog":
    from ..core.refusals import listed
    from ..replay.logs import StoredLog
    from ..store import direct

    ids = direct.namespace_ids(connection)
    if name not in ids:
        raise TurnkeeperError(f"There is no namespace {name!r} in this database. It has: {listed(ids)}.")
    return StoredLog(direct.Namespace(connection, ids[name]), name)
