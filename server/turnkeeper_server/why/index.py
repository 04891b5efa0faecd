"""Keeping the index of names. It is made from the log afterwards, so that a turn never pays for it."""

import time
from collections.abc import Callable, Iterable, Iterator

from turnkeeper.v1 import forensics_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from ..store import log, names
from ..store.database import Database
from .words import effect_key

BLOCK_EVENTS = 2_048
_LOOK_SECONDS = 3.0
_SPELL_SECONDS = 0.5
# A burst is left alone until it is over, this far ahead, or searched.
_BUSY_EVENTS_PER_SECOND = 1_000
_MOST_BEHIND = 500_000

_BREAKS = str.maketrans("=:/", "\n\n\n")
# The namespaces in which a search has found the index behind.
hurried: set[int] = set()

# What kind of thing is named, its name, and the event that names it.
Mention = tuple[int, str, ev.Event]


def folded(text: str) -> str:
    """Without case, and with each part of `jira:OPS-17` or `ticket=OPS-17` on a line of its own."""
    return text.casefold().translate(_BREAKS)


def names_in(events: Iterable[ev.Event]) -> Iterator[Mention]:
    for event in events:
        if isinstance(event, ev.Admitted):
            work = event.work
            yield api.MATCH_KIND_AGENT, work.agent, event
            if work.key:
                yield api.MATCH_KIND_KEY, work.key, event
            if work.labels or work.targets or work.expect:
                yield from ((api.MATCH_KIND_LABEL, f"{k}={v}", event) for k, v in work.labels.items())
                yield from ((api.MATCH_KIND_TARGET, name, event) for name in (*work.targets, *work.expect))
            if event.parent_span and not event.provenance.cause:
                yield api.MATCH_KIND_TRACE, event.trace_id, event
        elif isinstance(event, ev.EffectBegun):
            yield api.MATCH_KIND_EFFECT, effect_key(event.effect), event
        elif isinstance(event, (ev.TargetTaken, ev.Refused, ev.Noted)):
            if event.target:
                yield api.MATCH_KIND_TARGET, event.target, event
            if isinstance(event, ev.Noted):
                yield from ((api.MATCH_KIND_LABEL, f"{k}={v}", event) for k, v in event.labels.items())
            elif isinstance(event, ev.Refused) and event.agent:
                yield api.MATCH_KIND_AGENT, event.agent, event
        elif isinstance(event, ev.SessionOpened) and event.kind == pb.SESSION_KIND_NAMED:
            yield api.MATCH_KIND_SESSION, event.name, event


def ids_in(events: Iterable[ev.Event]) -> Iterator[Mention]:
    for event in events:
        if isinstance(event, ev.Admitted):
            yield api.MATCH_KIND_DISPATCH, event.dispatch, event
        elif isinstance(event, ev.SessionOpened):
            yield api.MATCH_KIND_SESSION, event.session, event


def _text(mentions: Iterable[Mention]) -> str:
    return folded("\n".join(["", *{name: None for _, name, _ in mentions}, ""]))


async def extend(database: Database, namespace: int, after: int) -> None:
    last = after + BLOCK_EVENTS
    events = await log.events(database, namespace, BLOCK_EVENTS, after=after, before=last + 1)
    await names.add(database, namespace, after, last, _text(names_in(events)), _text(ids_in(events)))


class Indexer:
    def __init__(self, database: Database, commits: Callable[[], dict[int, int]]) -> None:
        """`commits` gives, by namespace, the last position that this server has committed."""
        self._database, self._commits = database, commits
        # What that was when each was last found to be indexed, so that an idle server asks nothing.
        self._settled: dict[int, int] = {}
        self._heads: dict[int, int] = {}
        self._looked_at = time.monotonic()

    async def work(self) -> float:
        """Indexes for a short spell, and returns the seconds to rest."""
        now, rest = time.monotonic(), _LOOK_SECONDS
        elapsed, self._looked_at = now - self._looked_at, now
        commits = self._commits()
        stirred = [
            id for id, position in commits.items() if self._settled.get(id) != position or id in hurried
        ]
        progress = await names.progress(self._database, stirred) if stirred else []
        for id, reached, head in sorted(progress, key=lambda each: each[2] - each[1]):
            busy = head - self._heads.get(id, reached) > _BUSY_EVENTS_PER_SECOND * elapsed
            self._heads[id] = head
            if busy and id not in hurried and head - reached < _MOST_BEHIND:
                continue
            for after in range(reached, head - BLOCK_EVENTS + 1, BLOCK_EVENTS):
                if time.monotonic() > now + _SPELL_SECONDS:
                    rest = _SPELL_SECONDS if busy else 0.05
                    break
                await extend(self._database, id, after)
            else:
                hurried.discard(id)
                self._settled[id] = commits[id]
        return rest
