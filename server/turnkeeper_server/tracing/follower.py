"""The process that exports each namespace's events as spans. It shares nothing with a writer but Postgres.

It reads the database's URL from its input, since other users can see arguments, and ends when that closes.
"""

import gc
import logging
import secrets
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
    def __init__(self, url: str, collector: Collector) -> None:
        self._url, self._collector = url, collector
        self._id, self._resource = secrets.token_hex(8), settings.resource()
        self._troubles: dict[str, str] = {}

    def run(self) -> None:
        while True:
            try:
                with direct.connect(self._url) as connection:
                    self._troubles.pop("", None)
                    self._follow(connection)
                    followers.let_go(connection, self._id)
                    return
            except psycopg.Error as error:
                self._report("", f"The follower has lost its database: {str(error).strip()}")
                if _told_to_end(_RETRY_SECONDS):
                    return

    def _follow(self, connection: direct.Connection) -> None:
        # By namespace and the position that each has reached, the least lately used first.
        tracers: dict[tuple[int, int], Tracer] = {}
        pause = 0.0
        while not _told_to_end(pause):
            pause = _PAUSE_SECONDS
            for id, name, head in followers.behind(connection, self._id):
                if (position := followers.claim(connection, id, self._id)) is None:
                    continue
                log = StoredLog(direct.Namespace(connection, id), name)
                tracer = tracers.pop((id, position), None) or Tracer(
                    name, self._resource.items(), log.events_of
                )
                until = min(head, position + _EVENTS_PER_TURN)
                try:
                    if name in self._troubles:
                        self._collector.probe()  # Making spans that nobody takes would slow the machine.
                    for position, _ in self._collector.send(log, tracer, position, until):  # noqa: B020
                        if not followers.advance(connection, id, self._id, position) or _told_to_end(0):
                            break
                except (NotAccepted, Difference) as error:
                    followers.advance(connection, id, self._id, position, str(error))
                    self._report(name, f"{error} The follower keeps its place in {name}, and tries again.")
                    pause = pause and _RETRY_SECONDS
                else:
                    if self._troubles.pop(name, None):
                        logger.warning("The traces of %s are exported again", name)
                    tracers[id, position] = tracer
                    pause = 0 if until < head else pause
                if len(tracers) > _TRACERS:
                    del tracers[next(iter(tracers))]
                if _told_to_end(0):
                    return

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
            Follower(url, Collector(endpoint)).run()


if __name__ == "__main__":
    main()
