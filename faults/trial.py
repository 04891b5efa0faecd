"""One run of the suite, from an empty folder to its verdict."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import turnkeeper

from . import checks
from .cluster import NAMESPACES, Cluster, Worker
from .nemesis import Nemesis
from .network import HOST, Network
from .process import PATIENCE_SECONDS
from .resource import Resource

_TURNS_PER_FAULT = 2


@dataclass
class Verdict:
    faults: dict[str, int] = field(default_factory=dict)
    turns: int = 0
    # How often something stale was tried and turned away. Without such tries, the run shows little.
    stale_tokens_refused: int = 0
    stale_writes_fenced: int = 0
    violations: list[str] = field(default_factory=list)


class Trial:
    def __init__(self, folder: Path, workers: int, seed: int, heeds_fences: bool = True) -> None:
        self._folder, self._workers, self._seed = folder, workers, seed
        self._heeds_fences = heeds_fences
        self._resource = Resource(heeds_fences)

    async def run(self, faults: int, report: Callable[[str], None]) -> Verdict:
        with Network() as network:
            self._cluster = cluster = Cluster(self._folder, network)
            async with await asyncio.start_server(self._resource.serve, HOST, 0) as listener:
                try:
                    await asyncio.to_thread(
                        cluster.start, self._workers, listener.sockets[0].getsockname()[1]
                    )
                    return await self._try(faults, report)
                finally:
                    await asyncio.to_thread(cluster.stop)

    async def _try(self, faults: int, report: Callable[[str], None]) -> Verdict:
        cluster, resource = self._cluster, self._resource
        violations = await self._work_gets_done("before the faults")
        nemesis = Nemesis(cluster, self._seed, report)
        try:
            # A stale write comes from a worker, so the control needs no other faults.
            await asyncio.to_thread(nemesis.run, faults, lambda f: self._heeds_fences or f.victim is Worker)
        finally:
            nemesis.called_off = True
        violations += await self._work_gets_done("after the faults")
        if not self._heeds_fences:
            await self._until(lambda: any(checks.no_update_is_lost(resource)))
        history = self._history()
        for found in await asyncio.gather(*(self._losses(history, name) for name in NAMESPACES)):
            violations += found
        for process in (*cluster.workers, *cluster.servers):
            if not process.alive or "Traceback" in process.log.read_text(errors="replace"):
                violations.append(f"crashed: see {process.log}")
        for worker in cluster.workers:
            worker.kill()
        violations += checks.holds_are_linearizable(history)
        violations += checks.no_stale_token_is_accepted(history)
        violations += checks.no_effect_is_repeated(resource)
        violations += checks.no_update_is_lost(resource)
        for verified in await asyncio.gather(*(asyncio.to_thread(cluster.verify, n) for n in NAMESPACES)):
            if verified.returncode:
                violations.append(f"turnkeeper verify failed: {verified.stdout}{verified.stderr}")
        if (turns := checks.turns(history)) < _TURNS_PER_FAULT * faults:
            violations.append(f"too little work: {turns} turns in {faults} faults")
        refused = sum(entry["kind"] == "refused" for entry in history)
        return Verdict(dict(nemesis.done), turns, refused, resource.fenced_out, violations)

    def _history(self) -> list[checks.Entry]:
        return checks.read(worker.history for worker in self._cluster.workers)

    async def _losses(self, history: list[checks.Entry], namespace: str) -> list[str]:
        here = [entry for entry in history if entry["namespace"] == namespace]
        cluster = self._cluster
        async with turnkeeper.connect(
            cluster.addresses, key=cluster.key, namespace=namespace, token="", patience=PATIENCE_SECONDS
        ) as keeper:
            return await checks.nothing_acknowledged_is_lost(here, self._resource, keeper)

    async def _work_gets_done(self, when: str) -> list[str]:
        since = time.monotonic_ns()

        def idle() -> list[Worker]:
            return [
                worker
                for worker in self._cluster.workers
                if {"complete", "answered"}
                - {entry["kind"] for entry in checks.read([worker.history]) if entry["returned"] > since}
            ]

        await self._until(lambda: not idle())
        return [f"stuck: {worker.log.stem} gets nothing done {when}" for worker in idle()]

    @staticmethod
    async def _until(condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition() and time.monotonic() < deadline:
            await asyncio.sleep(0.5)
