"""The faults. Each is done, held for a while and undone, and several are under way at once."""

import contextlib
import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from .cluster import Cluster, Server, Worker
from .network import Wire
from .postgres import Replicated
from .process import Process

# Some are over before anyone notices, and some outlast a lease and a server's silence.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.2, 4.0
_APART_SECONDS = 0.4
# While Postgres is in trouble nothing gets done, so it is left in peace for a while after each fault.
_PEACE_SECONDS = 4.0


@contextlib.contextmanager
def _cut(wires: Iterable[Wire]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for wire in wires:
            wire.cut()
            stack.callback(wire.mend)
        yield


def _hold(fault: contextlib.AbstractContextManager[None], seconds: float) -> None:
    with fault:
        time.sleep(seconds)


def _freeze(process: Process, seconds: float) -> None:
    process.freeze()
    time.sleep(seconds)
    process.thaw()


def _kill(process: Process, seconds: float, restart: Callable[[], None]) -> None:
    process.kill()
    time.sleep(seconds)
    restart()


class Fault(NamedTuple):
    victim: type
    # Its share of all faults.
    weight: int
    inflict: Callable[[Any, float], None]


class Nemesis:
    def __init__(self, cluster: Cluster, seed: int, report: Callable[[str], None]) -> None:
        self._cluster, self._random, self._report = cluster, random.Random(seed), report
        self.done: Counter[str] = Counter()
        self.called_off = False
        self.faults = {
            "kill a worker": Fault(Worker, 6, lambda w, s: _kill(w, s / 2, w.launch)),
            "freeze a worker": Fault(Worker, 12, _freeze),
            "cut off a worker": Fault(Worker, 12, lambda w, s: _hold(_cut(w.wires), s)),
            "kill a server": Fault(Server, 6, lambda server, s: _kill(server, s, server.restart)),
            "restart a server": Fault(Server, 2, self._restart),
            "freeze a server": Fault(Server, 6, _freeze),
            "cut off a server": Fault(Server, 4, lambda server, s: _hold(_cut(self._wires_of(server)), s)),
            "cut a server from Postgres": Fault(
                Server, 4, lambda v, s: _hold(_cut(v.to_postgres.values()), s)
            ),
            "cut a server from the others": Fault(Server, 4, lambda v, s: _hold(_cut([v.from_servers]), s)),
            "step a server's clock": Fault(Server, 6, self._step_clock),
            "kill the primary": Fault(Replicated, 1, lambda p, s: _kill(p.primary, s / 4, p.primary.restart)),
            "freeze the primary": Fault(Replicated, 1, lambda p, s: _freeze(p.primary, s)),
            "cut off the primary": Fault(Replicated, 1, lambda p, s: _hold(_cut(self._wires_to(p)), s)),
            "kill the standby": Fault(Replicated, 1, lambda p, s: _kill(p.standby, s / 4, p.standby.restart)),
            "freeze the standby": Fault(Replicated, 1, lambda p, s: _freeze(p.standby, s)),
            "cut off the standby": Fault(Replicated, 1, lambda p, s: _hold(_cut([p.replication]), s)),
            "kill the primary and promote": Fault(Replicated, 1, self._fail_over),
            "promote beside a live primary": Fault(Replicated, 1, self._split_brain),
        }

    def run(self, count: int, only: Callable[[Fault], bool] = lambda fault: True) -> None:
        """Each kind comes once before any comes again."""
        kinds = [name for name, fault in self.faults.items() if only(fault)]
        deck = self._random.sample(kinds, len(kinds))
        deck += self._random.choices(kinds, [self.faults[name].weight for name in kinds], k=count)
        del deck[count:]
        under_way: dict[object, Future[None]] = {}
        with ThreadPoolExecutor(16) as pool:
            while (deck or under_way) and not self.called_off:
                for victim in [victim for victim, fault in under_way.items() if fault.done()]:
                    under_way.pop(victim).result()
                for name in deck[: len(kinds)]:
                    if victim := self._victim(self.faults[name].victim, under_way):
                        deck.remove(name)
                        seconds = self._random.uniform(_SHORTEST_SECONDS, _LONGEST_SECONDS)
                        peace = _PEACE_SECONDS if count > len(kinds) and isinstance(victim, Replicated) else 0
                        under_way[victim] = pool.submit(self._inflict, name, victim, seconds, peace)
                        break
                time.sleep(_APART_SECONDS)

    def _victim(self, kind: type, busy: Iterable[object]) -> object:
        cluster = self._cluster
        everyone = (*cluster.workers, *cluster.servers, cluster.postgres)
        whole = [each for each in everyone if isinstance(each, kind) and each not in busy]
        spared = {Worker: len(cluster.workers) // 2, Server: 1}.get(kind, 0)
        return self._random.choice(whole) if len(whole) > spared else None

    def _inflict(self, name: str, victim: object, seconds: float, peace: float) -> None:
        whom = f" ({victim.log.stem})" if isinstance(victim, Process) else ""
        self._report(f"{name}{whom} for {seconds:.1f} s")
        self.faults[name].inflict(victim, seconds)
        self.done[name] += 1
        time.sleep(peace)

    def _wires_of(self, server: Server) -> list[Wire]:
        from_workers = [
            w for worker in self._cluster.workers for w in worker.wires if w.to_port == server.port
        ]
        return [*server.to_postgres.values(), server.from_servers, *from_workers]

    def _wires_to(self, postgres: Replicated) -> list[Wire]:
        return [postgres.replication, *(s.to_postgres[postgres.primary] for s in self._cluster.servers)]

    @staticmethod
    def _restart(server: Server, seconds: float) -> None:
        if status := server.stop(signal.SIGTERM):
            raise RuntimeError(f"{server.log.stem} was told to stop, and exited with {status}.")
        server.restart()

    def _step_clock(self, server: Server, seconds: float) -> None:
        """It stays wrong until it is stepped again."""
        server.step_clock(self._random.choice((-1, 1)) * self._random.choice((2, 40, 3_600)))

    @staticmethod
    def _fail_over(postgres: Replicated, seconds: float) -> None:
        postgres.primary.kill()
        postgres.promote()

    def _split_brain(self, postgres: Replicated, seconds: float) -> None:
        """One server is left with the former primary, while the others go on with the new one."""
        stranded = self._random.choice(self._cluster.servers)
        with _cut([postgres.replication, stranded.to_postgres[postgres.standby]]):
            former = postgres.promote()
            time.sleep(_LONGEST_SECONDS + seconds / 2)
            former.kill()
