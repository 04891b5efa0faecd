"""Servers and workers around a replicated Postgres, with a wire that can be cut between any two."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from turnkeeper import sync
from turnkeeper.v1 import admin_pb2
from turnkeeper_server.api.access import local_key

from . import programs
from .network import HOST, Network, free_port
from .postgres import Replicated, url_of
from .process import Process

SERVERS = 3
NAMESPACES = ("red", "green", "blue")


def is_serving(address: str) -> bool:
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        stub: Any = health_pb2_grpc.HealthStub(channel)
        try:
            answer = stub.Check(health_pb2.HealthCheckRequest(), timeout=2)
        except grpc.RpcError:
            return False
    return bool(answer.status == health_pb2.HealthCheckResponse.SERVING)


class Server(Process):
    def __init__(self, home: Path, network: Network, postgres: Replicated) -> None:
        self.home, self.port = home, free_port()
        self.address = f"{HOST}:{self.port}"
        self.from_servers = network.wire(self.port)
        self.to_postgres = {node: network.wire(node.port) for node in postgres.nodes}
        self._clock = home.with_suffix(".clock")
        self.step_clock(0)
        command = [programs.TURNKEEPER, "serve", "--json", f"--listen={self.address}"]
        environment = programs.environment(
            TURNKEEPER_HOME=str(home),
            TURNKEEPER_DATABASE_URL=url_of(*(wire.port for wire in self.to_postgres.values())),
            TURNKEEPER_SERVE_ADVERTISE=self.from_servers.address,
            LD_PRELOAD=str(programs.libfaketime()),
            FAKETIME_TIMESTAMP_FILE=str(self._clock),
            FAKETIME_CACHE_DURATION="1",
            FAKETIME_DONT_FAKE_MONOTONIC="1",
            FAKETIME_FORCE_MONOTONIC_FIX="0",
        )
        super().__init__(command, environment, home.with_suffix(".log"))

    def restart(self) -> None:
        self.start(lambda: is_serving(self.address))

    def step_clock(self, seconds: int) -> None:
        """Sets its wall clock this far from the machine's."""
        draft = self._clock.with_suffix(".draft")
        draft.write_text(f"{seconds:+}\n")
        draft.replace(self._clock)


class Worker(Process):
    def __init__(self, folder: Path, number: int, cluster: "Cluster", resource_port: int) -> None:
        first = number // len(NAMESPACES) + number
        servers = [cluster.servers[(first + turn) % SERVERS] for turn in range(SERVERS)]
        self.wires = [cluster.network.wire(server.port) for server in servers]
        self.history = folder / f"worker-{number}.history"
        environment = programs.environment(
            TURNKEEPER_ADDRESS=",".join(wire.address for wire in self.wires),
            TURNKEEPER_KEY=cluster.key,
            TURNKEEPER_NAMESPACE=NAMESPACES[number % len(NAMESPACES)],
            PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)),
        )
        command = [
            sys.executable,
            "-m",
            "faults.worker",
            str(self.history),
            str(resource_port),
            str(os.getpid()),
        ]
        super().__init__(command, environment, self.history.with_suffix(".log"))


class Cluster:
    def __init__(self, folder: Path, network: Network) -> None:
        self.folder, self.network = folder, network
        self.postgres = Replicated(folder, network)
        self.servers = [Server(folder / f"server-{n}", network, self.postgres) for n in range(SERVERS)]
        self.addresses = ",".join(server.address for server in self.servers)
        self.workers: list[Worker] = []
        self.key = ""

    def start(self, workers: int, resource_port: int) -> None:
        self.postgres.start()
        with ThreadPoolExecutor() as pool:
            list(pool.map(Server.restart, self.servers))
        first = self.servers[0]
        with sync.connect(first.address, key=local_key(first.home), namespace="", token="") as keeper:
            key = admin_pb2.CreateKeyRequest(name="faults", role=admin_pb2.ROLE_OPERATOR, all_namespaces=True)
            self.key = keeper.call(key).secret
            for name in NAMESPACES:
                keeper.call(admin_pb2.CreateNamespaceRequest(name=name))
        self.workers = [Worker(self.folder, number, self, resource_port) for number in range(workers)]
        for worker in self.workers:
            worker.launch()

    def verify(self, namespace: str) -> subprocess.CompletedProcess[str]:
        environment = programs.environment(
            TURNKEEPER_DATABASE_URL=self.postgres.primary.url,
            TURNKEEPER_NAMESPACE=namespace,
            TURNKEEPER_HOME=str(self.servers[0].home),
        )
        return subprocess.run(
            [programs.TURNKEEPER, "verify"], env=environment, capture_output=True, text=True
        )

    def stop(self) -> None:
        for process in (*self.workers, *self.servers):
            process.kill()
        self.postgres.stop()
