"""A Turnkeeper server as a user starts it: `turnkeeper serve`, with default settings."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import grpc
import psutil
from grpc_health.v1.health_pb2 import HealthCheckResponse

import turnkeeper.sync
from bench.postgres import postmaster
from bench.processes import clean_environment, free_addresses, listening, running, scratch_folder
from turnkeeper_server.embedded import running_url

TURNKEEPER = Path(sys.executable).with_name("turnkeeper")


@dataclass(frozen=True)
class Server:
    address: str
    home: Path
    database_url: str
    environment: dict[str, str]  # Leads any client process to this server and its key.
    roles: dict[str, psutil.Process]  # "server" and "database", for `cpu_seconds`.

    @property
    def key(self) -> str:
        return (self.home / "key").read_text().strip()

    def connect(self, namespace: str = "default") -> turnkeeper.Keeper:
        return turnkeeper.connect(self.address, key=self.key, namespace=namespace, token="")

    def connect_sync(self) -> turnkeeper.sync.Keeper:
        return turnkeeper.sync.connect(self.address, key=self.key, namespace="default", token="")


@contextmanager
def running_turnkeeper(
    *options: str, home: Path | None = None, variables: dict[str, str] | None = None
) -> Iterator[Server]:
    """Serve from a home, by default a new one, with embedded Postgres. `options` go to `serve`."""
    [address] = free_addresses(1)
    with nullcontext(home) if home else scratch_folder() as home:
        environment = clean_environment(TURNKEEPER_HOME=str(home), TURNKEEPER_ADDRESS=address)
        command = [str(TURNKEEPER), "serve", "--listen", address, *options]
        own = environment | (variables or {})
        with running(command, lambda: listening(address) and _healthy(address), own) as process:
            url = running_url(home)
            assert url is not None
            yield Server(address, home, url, environment, {"server": process, "database": postmaster(url)})


def _healthy(address: str) -> bool:
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
            "/grpc.health.v1.Health/Check"
        )
        try:
            answer = check(b"", timeout=5)
        except grpc.RpcError:
            return False
    return bool(HealthCheckResponse.FromString(answer).status == HealthCheckResponse.SERVING)
