"""How each system is served for the guarded turn: one node, on loopback, syncing every commit to disk."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import psutil

from bench import tools
from bench.postgres import postmaster
from bench.processes import HOST, clean_environment, free_addresses, listening, running, scratch_folder
from bench.server import Server, running_turnkeeper
from turnkeeper_server.embedded import EmbeddedPostgres


@dataclass(frozen=True)
class System:
    version: str
    caller: list[str | Path]  # A program that speaks the protocol of bench.callers.
    roles: dict[str, psutil.Process]  # Whose CPU counts: "worker", "server", "database".
    database_url: str | None = None
    environment: dict[str, str] = field(default_factory=clean_environment)


@contextmanager
def turnkeeper() -> Iterator[System]:
    with running_turnkeeper() as server:
        yield served_by(server)


def served_by(server: Server) -> System:
    caller: list[str | Path] = [sys.executable, "-m", "bench.callers.turnkeeper", server.address]
    return System(version("turnkeeper"), caller, server.roles, server.database_url, server.environment)


@contextmanager
def etcd() -> Iterator[System]:
    binary, python = tools.etcd(), tools.python_for("etcd")
    client, peer = free_addresses(2)
    with scratch_folder() as data:
        options = [
            f"--data-dir={data}",
            f"--listen-client-urls=http://{client}",
            f"--advertise-client-urls=http://{client}",
            f"--listen-peer-urls=http://{peer}",
            f"--initial-advertise-peer-urls=http://{peer}",
            f"--initial-cluster=default=http://{peer}",
            f"--quota-backend-bytes={8 * 2**30}",  # So that a long run does not hit the default of 2 GiB.
            "--log-level=error",  # Under load it would log every request that takes over 100 ms.
        ]
        with running([binary, *options], lambda: listening(client)) as server:
            yield System(tools.ETCD, [python, "-m", "bench.callers.etcd", client], {"server": server})


@contextmanager
def restate() -> Iterator[System]:
    binary, python = tools.restate(), tools.python_for("restate")
    ingress, admin, fabric, service = free_addresses(4)
    granian = ["-m", "granian", "--interface=asgi", "--http=2", "--loop=uvloop", "--no-ws"]
    granian += [f"--host={HOST}", f"--port={service.split(':')[1]}", "bench.callers.restate:app"]
    with scratch_folder() as data:
        environment = clean_environment(
            RESTATE_BASE_DIR=str(data),
            RESTATE_DISABLE_TELEMETRY="true",
            # On a small machine, few partitions batch better than the default 24 and make more turns.
            RESTATE_DEFAULT_NUM_PARTITIONS=str(max(1, (psutil.cpu_count() or 1) // 2)),
            RESTATE_LOG_FILTER="warn",
            RESTATE_LISTEN_MODE="tcp",
            RESTATE_BIND_IP=HOST,
            RESTATE_ADVERTISED_HOST=HOST,
            RESTATE_BIND_ADDRESS=fabric,
            RESTATE_ADMIN__BIND_ADDRESS=admin,
            RESTATE_INGRESS__BIND_ADDRESS=ingress,
        )
        with (
            running([python, *granian], lambda: listening(service)) as worker,
            running([binary], lambda: listening(ingress) and listening(admin), environment) as server,
        ):
            caller: list[str | Path] = [python, "-m", "bench.callers.restate", ingress, admin, service]
            yield System(tools.RESTATE, caller, {"worker": worker, "server": server})


@contextmanager
def dbos() -> Iterator[System]:
    """DBOS is a library, so it has no server. It gets the same Postgres as Turnkeeper."""
    python = tools.python_for("dbos")
    with scratch_folder() as home, EmbeddedPostgres(home) as postgres:
        url = postgres.url
        yield System(
            tools.DBOS, [python, "-m", "bench.callers.dbos", url], {"database": postmaster(url)}, url
        )


@contextmanager
def temporal() -> Iterator[System]:
    """The development server on SQLite, which says little about a production cluster's speed."""
    binary, python = tools.temporal(), tools.python_for("temporal")
    [address] = free_addresses(1)
    with scratch_folder() as data:
        options = [
            f"--ip={HOST}",
            f"--port={address.split(':')[1]}",
            f"--db-filename={data / 'temporal.db'}",
            "--sqlite-pragma=journal_mode=WAL",
            "--sqlite-pragma=synchronous=FULL",
            "--dynamic-config-value=frontend.enableServerVersionCheck=false",
            "--dynamic-config-value=system.enableActivityEagerExecution=true",
            "--headless",
            "--log-level=error",
        ]
        with running([binary, "server", "start-dev", *options], lambda: listening(address)) as server:
            release = (
                subprocess.check_output([binary, "--version"], text=True)
                .strip()
                .removeprefix("temporal version ")
            )
            caller: list[str | Path] = [python, "-m", "bench.callers.temporal", address]
            yield System(f"development server {release}", caller, {"server": server})


SYSTEMS: dict[str, Callable[[], AbstractContextManager[System]]] = {
    system.__name__: system for system in (turnkeeper, etcd, restate, dbos, temporal)
}
