"""The projections, made anew from the log by the core's own `evolve`. Memory follows live work."""

from collections.abc import Callable, Iterator
from typing import Any

from turnkeeper.v1 import forensics_pb2
from turnkeeper.v1 import types_pb2 as pb

from ..core import ids, inheritance, views
from ..core.evolve import evolve
from ..core.rows import Effect
from ..core.state import Caller, State, Ticket
from ..core.tables import Cold
from ..events import kinds as ev
from ..store import log as stored_log
from .logs import Log, inapplicable
from .scratch import scratch_database

_CACHED_ROWS = 8_000
_CACHED_SESSIONS = 10_000
_EVENTS_BETWEEN_LOOKS = 1_000

# Sees each row of events before they are applied.
Observer = Callable[[list[ev.Event]], None]


class Replica:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.state = State(log.name, b"", 0, 0)
        self._spill = scratch_database(
            "create table projections (key primary key, open, data) without rowid",
            "create table topics (topic, last, primary key (topic, last)) without rowid",
        )
        self._evict_at_rows = _CACHED_ROWS

    def advance(self, until: int, *observers: Observer) -> None:
        state, looked_at = self.state, 0
        for events in self.log.rows(state.position, until):
            for observe in observers:
                observe(events)
            for event in events:
                self._apply(event)
            state.now = events[-1].at
            if state.position - looked_at > _EVENTS_BETWEEN_LOOKS:
                looked_at = state.position
                if state.size() > self._evict_at_rows:
                    self._save()
                    state.evict(_CACHED_SESSIONS)
                    self._evict_at_rows = _CACHED_ROWS + 2 * state.size()
        self._save()

    def _apply(self, event: ev.Event) -> None:
        while True:
            try:
                evolve(self.state, event)
                return
            except Cold as cold:
                self._fetch(cold.keys)
            except Exception as error:
                raise inapplicable(event) from error

    def _save(self) -> None:
        for changed in self.state.take_changes():
            rows = zip(*changed, strict=True)
            self._spill.executemany("insert or replace into projections values (?, ?, ?)", rows)

    def _fetch(self, keys: list[str]) -> None:
        while keys:
            found: list[tuple[str, bytes]] = []
            for key in keys:
                found += self._spill.execute("select key, data from projections where key = ?", [key])
            for prefix in self.state.part_prefixes([key for key, _ in found]):
                found += self._under(prefix)
            keys = self.state.install(keys, found)

    def _under(self, prefix: str, condition: str = "true") -> list[tuple[str, bytes]]:
        sql = f"select key, data from projections where key >= ?1 and key < ?1 || '~' and {condition}"
        return self._spill.execute(sql, [prefix]).fetchall()

    def file(self, events: list[ev.Event]) -> None:
        """An observer that makes the topics too."""
        for last, _, filed in stored_log.pack(events):
            self._spill.executemany("insert into topics values (?, ?)", [(topic, last) for topic in filed])

    def projections(self) -> Iterator[tuple[Any, ...]]:
        rows = self._spill.execute("select key, open, data from projections order by key")
        return ((key, bool(is_open), data) for key, is_open, data in rows)

    def topics(self) -> Iterator[tuple[Any, ...]]:
        return self._spill.execute("select topic, last from topics order by topic, last")

    def view(self) -> forensics_pb2.Replayed:
        state, ticket = self.state, Ticket(Caller("", "reader"))
        view = forensics_pb2.Replayed(namespace=self.log.name, position=state.position, at=state.now)
        views.open_answer(ticket)
        effects: dict[str, Effect] = {}
        for _, d in sorted(state.live.dispatches.items()):
            out = view.dispatches.add(child=d.child, entered=bool(d.lease), host=d.host, trace_id=d.trace_id)
            views.stages(out.receipt, d)
            views.work(out.work, d)
            views.message(state, ticket, out.message, d)
            views.run_status(state, ticket, out.run, d)
            if out.run.silent:
                out.run.silent = False
            self._fetch(
                [
                    state.dispatches.prefix + id
                    for id in map(ids.dispatch_of, d.adopted)
                    if id not in state.dispatches
                ]
            )
            effects |= {
                e.id: e for e in inheritance.own_effects(state, d) if e.state == pb.EFFECT_STATE_INTENDED
            }
        for _, data in self._under(state.effects.prefix, "open"):
            effect = state.effects.decode(data)
            effects[effect.id] = effect
        for _, effect in sorted(effects.items()):
            views.effect(view.effects.add(), effect)
        return view
