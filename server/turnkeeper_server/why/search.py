"""From a few characters to the things that they name, and the events that lead into each one's story."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from turnkeeper.v1 import forensics_pb2 as api

from ..core import ids, topics
from ..core.evolve import Projection
from ..events import kinds as ev
from ..store import log, names, projections
from ..store.database import Database
from . import index
from .index import BLOCK_EVENTS, Mention, folded

MATCHES = 50
_BLOCKS_READ = 6
_TAIL_EVENTS = 4 * BLOCK_EVENTS
_RECENT_EVENTS = 100 * BLOCK_EVENTS
_TOPICS = {api.MATCH_KIND_TARGET: topics.TARGET, api.MATCH_KIND_LABEL: topics.LABEL}
_PART_OF_ID = re.compile(r"([ds]?_)?([0-9a-f]{3,13})(\.[0-9a-f]+)?")
_TRACE = re.compile(r"(?:00-)?([0-9a-f]{32})(?:-[0-9a-f]{16}-[0-9a-f]{2})?")
_FENCE = re.compile(r"[0-9]{16}")


@dataclass(slots=True)
class Match:
    kind: int
    name: str
    # The text is the whole name, or the whole of its end: a label's value, or `OPS-17` of `jira:OPS-17`.
    whole: bool
    # Newest first.
    events: list[ev.Event] = field(default_factory=list)
    dispatches: list[str] = field(default_factory=list)


class Search:
    def __init__(self, database: Database, namespace: int, limit: int) -> None:
        self.database, self.namespace, self.limit = database, namespace, limit
        # Its own copy of the stored rows, so that the writer never waits for history.
        self.rows = Projection()
        self.cut_short = False
        self.unsearched = self._indexed = 0
        self._matches: dict[tuple[int, str], Match] = {}

    async def fetch(self, keys: Iterable[str]) -> None:
        await projections.fetch(self.database, self.namespace, self.rows, list(keys))

    async def on_topic(self, topic: str, limit: int, after: int = 0, before: int = log.END) -> list[ev.Event]:
        return await log.events(
            self.database, self.namespace, limit, after=after, before=before, newest_first=True, topic=topic
        )

    async def find(self, text: str, agents: list[str]) -> list[Match]:
        """The best first. `agents` are those whose names hold the text."""
        [(_, reached, head)] = await names.progress(self.database, [self.namespace])
        self._indexed = reached
        await self._by_id(text, head)
        if self._matches:
            return list(self._matches.values())
        part = folded(text)
        tail_after = max(reached, head - _TAIL_EVENTS)
        tail = await log.events(self.database, self.namespace, head - tail_after, after=tail_after)
        await self._by_part(part, tail, index.names_in, of_ids=False)
        for agent in agents:
            self._add(api.MATCH_KIND_AGENT, agent, folded(agent) == part)
        self.unsearched = tail_after - reached
        if self.unsearched:
            index.hurried.add(self.namespace)
            await self._by_exact_name(text)
        if not self._matches and (id := _PART_OF_ID.fullmatch(part)):
            await self._by_part((id[1] or "") + id[2], tail, index.ids_in, of_ids=True)

        def rank(match: Match) -> tuple[bool, int]:
            return not match.whole, -match.events[0].position if match.events else 0

        return sorted(self._matches.values(), key=rank)[:MATCHES]

    def _add(self, kind: int, name: str, whole: bool = True) -> Match:
        return self._matches.setdefault((kind, name), Match(kind, name, whole))

    async def _by_id(self, text: str, head: int) -> None:
        id = text.lower()
        dispatch, rest = ids.dispatch_of(id), text[len(ids.dispatch_of(id)) :]
        if ids.is_dispatch(dispatch) and rest[:1] in ("", ".", "/"):
            await self.fetch([self.rows.dispatches.prefix + dispatch])
            if self.rows.dispatches[dispatch]:
                effect = self.rows.effect(dispatch + rest) if "/" in rest else None
                kind, name = (
                    (api.MATCH_KIND_EFFECT, effect.id) if effect else (api.MATCH_KIND_DISPATCH, dispatch)
                )
                later = [ids.dispatch_of(effect.run)] if effect else []
                self._add(kind, name).dispatches += [*later, dispatch]
        elif ids.is_session(id):
            if events := await self.on_topic(topics.session(id), 1):
                self._add(api.MATCH_KIND_SESSION, id).events += events
        elif trace := _TRACE.fullmatch(id):
            # A trace of the server's own ends with the serial of an event at, or just before, its first.
            for event in await self._from_serial(int(trace[1][16:], 16), head, 1_000):
                if isinstance(event, ev.Admitted | ev.RunStarted) and event.trace_id == trace[1]:
                    self._add(api.MATCH_KIND_TRACE, trace[1]).events.insert(0, event)
        elif _FENCE.fullmatch(id):
            for event in await self._from_serial(int(id), head, 1):
                if event.serial == int(id) and isinstance(event, ev.TargetTaken):
                    self._add(api.MATCH_KIND_FENCE, id).events.append(event)

    async def _from_serial(self, serial: int, head: int, count: int) -> list[ev.Event]:
        low, high = 0, head
        while low < high:
            middle = (low + high) // 2
            [event] = await log.events(self.database, self.namespace, 1, after=middle)
            low, high = (middle + 1, high) if event.serial < serial else (low, middle)
        return await log.events(self.database, self.namespace, count, after=low)

    async def _by_part(
        self,
        part: str,
        tail: list[ev.Event],
        mentions: Callable[[list[ev.Event]], Iterator[Mention]],
        of_ids: bool,
    ) -> None:
        ending = "\n" + part

        def look_in(events: list[ev.Event]) -> None:
            for kind, name, event in mentions(events[::-1]):
                if part in (line := folded(name)):
                    self._add(kind, name, ("\n" + line).endswith(ending)).events.append(event)

        look_in(tail)
        search = partial(
            names.blocks, self.database, self.namespace, of_ids, part, ending + "\n", _BLOCKS_READ + 1
        )
        # A name that is everywhere, as a busy agent's is, is slow to scan for and needs no scan.
        blocks = await search(recent := self._indexed - _RECENT_EVENTS)
        if recent > 0 and sum(whole for *_, whole in blocks) <= _BLOCKS_READ:
            blocks = await search(0)
        # What matches as a whole is told, and the rest is then only listed.
        wholes = any(whole for *_, whole in blocks) or any(match.whole for match in self._matches.values())
        for count, (after, last, whole) in enumerate(blocks):
            if wholes and not whole:
                break
            found = sum(len(match.events) for match in self._matches.values() if match.whole or not wholes)
            if count == _BLOCKS_READ or (count and found > 2 * self.limit):
                self.cut_short = True
                break
            look_in(
                await log.events(self.database, self.namespace, last - after, after=after, before=last + 1)
            )

    async def _by_exact_name(self, text: str) -> None:
        """What the writer's own indexes can find, while this one is behind."""
        for kind, topic in _TOPICS.items():
            if events := await self.on_topic(topic + text, 1):
                self._add(kind, text).events += events
        keys = [agent + ids.SEPARATOR + text for agent in await names.agents(self.database, self.namespace)]
        await self.fetch(self.rows.work_keys.prefix + key for key in keys)
        for pointer in filter(None, map(self.rows.work_keys.get, keys)):
            self._add(api.MATCH_KIND_KEY, text).dispatches.append(pointer.dispatch)

    async def leads(self, match: Match) -> list[ev.Event]:
        """The newest events that are about a match."""
        if match.kind in _TOPICS:
            topic = _TOPICS[match.kind] + match.name
        elif match.kind == api.MATCH_KIND_SESSION:
            newest = match.events[0]
            topic = topics.session(newest.session if isinstance(newest, ev.SessionOpened) else match.name)
        else:
            return match.events
        most = 5 * self.limit
        events = await self.on_topic(topic, most + 1)
        self.cut_short |= len(events) > most
        return events[:most]
