"""Postgres on loopback: one node, or a primary with a synchronous standby."""

import os
import secrets
import shutil
import subprocess
from pathlib import Path
from typing import Any

import psycopg

from . import programs
from .network import HOST, Network, Wire, free_port
from .process import Process, wait_until

PASSWORD = secrets.token_hex(16)

# Only processes die here, never the machine, so what was written survives without fsync.
_SETTINGS = f"""
listen_addresses = '{HOST}'
unix_socket_directories = ''
fsync = off
shared_buffers = 32MB
dynamic_shared_memory_type = mmap
wal_keep_size = 64MB
max_wal_size = 32MB
wal_retrieve_retry_interval = 100ms
"""


def url_of(*ports: int) -> str:
    return f"postgresql://turnkeeper:{PASSWORD}@{','.join(f'{HOST}:{port}' for port in ports)}/postgres"


def give_away(path: Path) -> None:
    if os.geteuid() == 0:
        os.chown(path, programs.NOBODY, programs.NOBODY)


class Node(Process):
    def __init__(self, data: Path) -> None:
        self.data, self.port = data, free_port()
        self.url = url_of(self.port)
        command = programs.unprivileged(programs.postgres("postgres"), "-D", data, "-p", str(self.port))
        super().__init__(command, programs.environment(LC_ALL="C", TZ="UTC"), data.with_suffix(".log"))

    def create(self) -> None:
        self._empty()
        password = self.data.with_suffix(".password")
        password.touch(0o600)
        password.write_text(PASSWORD)
        give_away(password)
        # `password` and not SCRAM, whose rounds would make each new connection slow.
        options = ["--username=turnkeeper", "--auth=password", f"--pwfile={password}", "--encoding=UTF8"]
        self.run("initdb", *options, "--no-sync", "--wal-segsize=1", self.data)
        self._configure(_SETTINGS)
        self.restart()

    def follow(self, port: int) -> None:
        """Starts afresh as a standby of the Postgres at that port."""
        self.kill()
        self._empty()
        options = ["--checkpoint=fast", "--no-sync", "--no-manifest", "--write-recovery-conf"]
        self.run("pg_basebackup", *options, f"--dbname={url_of(port)}", f"--pgdata={self.data}")
        self.restart()

    def restart(self) -> None:
        self.start(self._answers)

    def sql(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        with psycopg.connect(self.url, autocommit=True, connect_timeout=10) as connection:
            cursor = connection.execute(statement.encode(), values or None)
            return cursor.fetchall() if cursor.description else []

    def run(self, program: str, *arguments: str | Path) -> None:
        command = programs.unprivileged(programs.postgres(program), *arguments)
        done = subprocess.run(command, env=self.environment, cwd="/", capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr}")

    def _answers(self) -> bool:
        try:
            return bool(self.sql("select 1"))
        except psycopg.OperationalError:
            return False

    def _empty(self) -> None:
        shutil.rmtree(self.data, ignore_errors=True)
        self.data.mkdir(0o700)
        give_away(self.data)

    def _configure(self, settings: str) -> None:
        with (self.data / "postgresql.conf").open("a") as file:
            file.write(settings)


class Replicated:
    """A primary, its synchronous standby, and a spare that becomes the standby after a promotion."""

    def __init__(self, folder: Path, network: Network) -> None:
        self.nodes = [Node(folder / f"postgres-{number}") for number in range(3)]
        self.primary, self.standby, self._spare = self.nodes
        self._network = network
        self.replication: Wire

    def start(self) -> None:
        self.primary.create()
        self._replicate()
        self.primary.sql("alter system set synchronous_standby_names = '*'")
        self.primary.sql("select pg_reload_conf()")
        self._wait_for_standby()

    def promote(self) -> Node:
        """Returns the former primary, which is left as it is, and never hears of this."""
        former = self.primary
        self.standby.sql("alter system set synchronous_standby_names = '*'")
        self.standby.sql("select pg_reload_conf()")
        assert self.standby.sql("select pg_promote()") == [(True,)]
        self.primary, self.standby, self._spare = self.standby, self._spare, former
        self._replicate()
        self._wait_for_standby()
        return former

    def _replicate(self) -> None:
        self.replication = self._network.wire(self.primary.port)
        self.standby.follow(self.replication.port)

    def _wait_for_standby(self) -> None:
        streaming = "select 1 from pg_stat_replication where sync_state = 'sync'"
        wait_until(lambda: self.primary.sql(streaming), "the standby to be synchronous")

    def stop(self) -> None:
        for node in self.nodes:
            node.kill()
