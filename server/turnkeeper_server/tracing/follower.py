"""The process that exports each namespace's events as spans. It shares nothing with a writer but Postgres.

Its argument is its server's id. It reads the database's URL from its input, since other users can see
arguments, and ends when that closes.
"""

import gc
import logging
import select
import sys
from contextlib import suppress

import psycopg

from ..replay.logs import Difference, StoredLog
from ..store import direct, followers
from . import settings
from .collector import Collector, NotAccepted
from .spans import Tracer

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.25
_RETRY_SECONDS = 1.0
# So that one namespace's backlog does not hold up the others.
_EVENTS_PER_TURN = 20_000
_TRACERS = 16


class Follower:
    def __init__(self, url: str, server: str, collector: Collector) -> None:
        self._url, self._server, self._collector = url, server, collector
        self._resource = settings.resource()
        self._troubles: dict[str, str] = {}
        # By namespace and the position that each has reached, the least lately used first.
        self._tracers: dict[tuple[int, int], Tracer] = {}

    def run(self) -> None:
        while True:
            try:
                with direct.connect(self._url) as connection:
                    self._troubles.pop("", None)
                    return self._follow(connection)
            except psycopg.Error as error:
                self._tracers.clear()
                if _told_to_end(_RETRY_SECONDS):
                    return
                self._report("", f"The follower has lost its database: {str(error).strip()}")

    def _follow(self, connection: direct.Connection) -> None:
        pause = 0.0
        while not _told_to_end(pause):
            pauses = []
            for id, name, place, head in followers.behind(connection, self._server):
                if not _told_to_end(0):
                    pauses.append(
                        self._export(StoredLog(direct.Namespace(connection, id), name), place, head)
                    )
            pause = min(pauses, default=_PAUSE_SECONDS)

    def _export(self, log: StoredLog, place: int, head: int) -> float:
        """Returns the seconds until it is worth going on."""
        connection, id, name = log.tables.connection, log.tables.id, log.name
        tracer = self._tracers.pop((id, place), None) or Tracer(name, self._resource.items(), log.events_of)
        try:
            if name in self._troubles:
                self._collector.probe()  # Making spans that nobody takes would slow the machine.
            for reached, _ in self._collector.send(log, tracer, place, min(head, place + _EVENTS_PER_TURN)):
                followers.advance(connection, id, place := reached)
        except (NotAccepted, Difference) as error:
            followers.advance(connection, id, place, str(error))
            self._report(name, f"{error} The follower keeps its place in {name}, and tries again.")
            return _RETRY_SECONDS
        if self._troubles.pop(name, None):
            logger.warning("The traces of %s are exported again", name)
        self._tracers[id, place] = tracer
        if len(self._tracers) > _TRACERS:
            del self._tracers[next(iter(self._tracers))]
        return 0 if place < head else _PAUSE_SECONDS

    def _report(self, about: str, trouble: str) -> None:
        if self._troubles.get(about) != trouble:
            logger.warning("%s", trouble)
        self._troubles[about] = trouble


def _told_to_end(within_seconds: float) -> bool:
    return bool(select.select([sys.stdin], [], [], within_seconds)[0])


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    gc.freeze()
    gc.set_threshold(50_000)
    url, endpoint = sys.stdin.readline().rstrip("\n"), settings.configured("traces")
    if url and endpoint:
        with suppress(KeyboardInterrupt):
            Follower(url, sys.argv[1], Collector(endpoint)).run()


if __name__ == "__main__":
    main()
