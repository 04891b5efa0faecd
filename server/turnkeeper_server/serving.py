"""A server process from start to stop: its database, its key, gRPC and its signals."""

import asyncio
import contextlib
import gc
import json
import logging
import os
import shlex
import shutil
import signal
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import psycopg
import uvloop

from turnkeeper import settings

from .api import addresses
from .api.access import Keys, local_key
from .api.server import CannotListen, Server
from .api.tls import Tls
from .console import standby
from .embedded import EmbeddedPostgres, EmbeddedPostgresError
from .sidework import Sidework
from .store import schema
from .tracing.settings import BadSetting

logger = logging.getLogger(__name__)

_REVIVE_SECONDS = 0.5
# A turn makes many small objects and next to no cycles.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


class CannotServe(Exception):
    pass


@dataclass(frozen=True)
class Options:
    listen: str
    database_url: str | None
    home: Path
    as_json: bool = False
    tls: Tls | None = None
    # A second address, on loopback and without TLS.
    local_listen: str | None = None
    advertise: str | None = None
    metrics_listen: str | None = None
    # Seconds after which the bodies of finished work are erased.
    retention: float | None = None
    # An address, or "off". None chooses one.
    console: str | None = None


def run(options: Options) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_no_missed_answer)
    # Until the loop takes over, a SIGTERM unwinds as Ctrl-C does, and so stops Postgres.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.ExitStack() as stack:
            embedded = None if options.database_url else stack.enter_context(EmbeddedPostgres(options.home))
            url = embedded.url if embedded else options.database_url or ""
            schema.migrate(url)
            uvloop.run(_serve(options, url, embedded))
    except KeyboardInterrupt:
        pass
    except (EmbeddedPostgresError, schema.UnsuitableDatabase, CannotListen) as error:
        raise CannotServe(str(error)) from None
    except (standby.CannotOpenConsole, BadSetting) as error:
        raise CannotServe(str(error)) from None
    except psycopg.ProgrammingError as error:
        # libpq quotes a URL that it cannot parse, password and all.
        detail = str(error).strip() if error.sqlstate else "it is not a postgresql:// URL"
        raise CannotServe(f"Cannot use the database: {detail}") from None
    except psycopg.Error as error:
        raise CannotServe(f"Cannot use the database: {str(error).strip()}") from None
    except OSError as error:
        raise CannotServe(f"Cannot use the home {options.home}: {error}. Set TURNKEEPER_HOME.") from None


def _is_no_missed_answer(record: logging.LogRecord) -> bool:
    """gRPC logs a traceback when a caller's deadline crosses its answer. Any caller could fill the log."""
    return not (record.exc_info and type(record.exc_info[1]).__name__ == "ExecuteBatchError")


async def _serve(options: Options, url: str, embedded: EmbeddedPostgres | None) -> None:
    key = local_key(options.home)
    if not key:
        raise CannotServe(f"{options.home / 'key'} is empty. Delete it, and a new key is made.")
    server = Server(url, Keys(key), options.tls)
    address = addresses.with_port(options.listen, server.listen(options.listen, options.tls))
    local = options.local_listen and addresses.with_port(
        options.local_listen, server.listen(options.local_listen)
    )
    console = None
    if options.console != "off" and (plain := local if options.tls else address):
        usual = address.rpartition(":")[2] == settings.DEFAULT_ADDRESS.rpartition(":")[2]
        console = standby.Standby(standby.listen(options.console, usual=usual), plain, key)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    try:
        async with (
            Sidework(server, url).running(options.metrics_listen, options.retention) as metrics,
            asyncio.TaskGroup() as group,
        ):
            link = console.link if console else None
            others = {"console": link, "localAddress": local, "metricsAddress": metrics}
            tasks = [group.create_task(_start(server, options, address, others, embedded is not None))]
            if console:
                tasks.append(group.create_task(console.run()))
            if embedded:
                tasks.append(group.create_task(_keep_running(embedded)))
            await stop.wait()
            for task in tasks:
                task.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        await server.stop()


async def _start(
    server: Server, options: Options, address: str, others: dict[str, str | None], embedded: bool
) -> None:
    reachable = address
    if addresses.is_wildcard(address):
        reachable = f"{socket.gethostname()}:{address.rpartition(':')[2]}"
    await server.start(options.advertise or reachable)
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    if options.as_json:
        started = {"address": address, "home": str(options.home)}
        print(json.dumps(started | {name: other for name, other in others.items() if other}), flush=True)
    elif options.tls:
        print(f"Turnkeeper is listening on {address} with TLS. Its key is in {options.home}", flush=True)
    else:
        print(_welcome(address, options.home, others["console"], embedded), flush=True)


async def _keep_running(embedded: EmbeddedPostgres) -> None:
    while True:
        await asyncio.sleep(_REVIVE_SECONDS)
        try:
            if await asyncio.to_thread(embedded.revive):
                logger.warning("The embedded Postgres had died, and was started again")
        except EmbeddedPostgresError as error:
            logger.warning("%s", error)


def _welcome(address: str, home: Path, link: str | None, embedded: bool) -> str:
    lines = [
        f"Turnkeeper is listening on {address}",
        f"Its key{' and its data are' if embedded else ' is'} in {home}",
        *([f"Its console is at {link}"] if link else []),
        "",
        "Next, in another terminal:",
    ]
    if os.environ.get("TURNKEEPER_HOME"):
        lines.append(f"  export TURNKEEPER_HOME={shlex.quote(str(home.absolute()))}")
    if address != settings.DEFAULT_ADDRESS:
        lines.append(f"  export TURNKEEPER_ADDRESS={shlex.quote(address)}")
    command = "turnkeeper" if shutil.which("turnkeeper") else shlex.quote(os.path.abspath(sys.argv[0]))
    return "\n".join(
        [*lines, f"  {command} work echo -- cat &", f"  {command} send echo hi --wait --create-agent"]
    )
