"""The real core under a writer and a store that live in memory, on clocks that the test moves.

This is the only test code that knows the insides of `State`.
"""

from collections import deque
from dataclasses import dataclass

from turnkeeper_server.core import machine
from turnkeeper_server.core.evolve import Projection, evolve
from turnkeeper_server.core.refusals import Refusal
from turnkeeper_server.core.settle import react, settle
from turnkeeper_server.core.state import Caller, State, Ticket
from turnkeeper_server.core.tables import Cold, Parts, Table
from turnkeeper_server.events import kinds as ev
from turnkeeper_server.events import packing
from turnkeeper_server.events.messages import from_message, to_message

OPERATOR = Caller("admin", "operator")
PERSON = Caller("person", "user")
WORKER = Caller("fleet", "worker")
READER = Caller("auditor", "reader")

_START = 1_800_000_000_000_000
# Bounded caches, which are not leaks.
_CACHES = {"bodies", "policies", "repeats", "tokens", "done_with", "done_with_before"}


class Call(Ticket):
    method: str
    request: object
    # The response or the Refusal. It counts only once `commit` has returned it.
    answer: object = None


@dataclass
class Clocks:
    monotonic: float
    wall_microseconds: int


class Store:
    def __init__(self):
        # The events as they are read from the store, and as the API shows them.
        self.events, self.log = [], []
        self.bodies, self.rows = {}, {}
        self._keys_of_owner = {}

    def append(self, events):
        stored = packing.decode(packing.encode(events))
        assert repr(stored) == repr(events), "an event holds a value of another type than its field's"
        self.events += stored
        self.log += map(to_message, stored)

    def save(self, changes):
        new, others = changes
        assert self.rows.keys().isdisjoint(new.keys), "a stored row is said to be new"
        for key, is_open, data in (*zip(*new, strict=True), *zip(*others, strict=True)):
            self.rows[key] = (is_open, data)
            kind, _, id = key.partition(":")
            self._keys_of_owner.setdefault(f"{kind}:{id[:15]}", set()).add(key)

    def fetch(self, tables, keys):
        while keys:
            keys = self._install(tables, keys, [key for key in dict.fromkeys(keys) if key in self.rows])

    def load_open(self, tables):
        for prefix in tables.open_prefixes():
            keys = sorted(
                key for key, (is_open, _) in self.rows.items() if is_open and key.startswith(prefix)
            )
            self.fetch(tables, self._install(tables, (), keys))

    def _install(self, tables, asked, keys):
        prefixes = tables.part_prefixes(keys)
        parts = [key for prefix in prefixes for key in sorted(self._keys_of_owner.get(prefix, ()))]
        return tables.install(asked, [(key, self.rows[key][1]) for key in keys + parts])


class _Answers(list):
    """Tells the writer of each answer at the moment at which the core gives it."""

    def __init__(self, given):
        self._given = given

    def append(self, entry):
        self._given(*entry)


class MemoryWriter:
    """`commit` returns all that happened since the last one, in order, as pairs of a kind and a thing:

    an event's kind and (its message, body); `asked`, `decided`, `answered` or `interrupted` and a Call;
    `clock` and the Clocks; `restarted` and None.
    """

    def __init__(self):
        self.store = Store()
        self.now, self.clock = _START, 0.0
        # Called for the seconds that each fetch of cold rows takes.
        self.fetch_seconds = lambda: 0
        self.restart()

    def restart(self):
        """A new writer takes over. The uncommitted batch and all open calls are gone."""
        last = self.store.events[-1] if self.store.events else ev.Event()
        self._state = state = State("test", b"secret", last.position, last.serial)
        state.answers = _Answers(self._answered)
        self._history, self._events_told = [("clock", Clocks(self.clock, self.now)), ("restarted", None)], 0
        self.store.load_open(state)
        machine.start(state, self.now, self.clock)
        self._until_warm(settle)

    def advance(self, seconds, *, wall_seconds=None, away=False):
        self._move_clocks(seconds, wall_seconds, away)
        self._until_warm(settle)

    def _move_clocks(self, seconds, wall_seconds=None, away=False):
        self.clock += seconds
        self.now += round((seconds if wall_seconds is None else wall_seconds) * 1e6)
        self._tell("clock", Clocks(self.clock, self.now))
        machine.advance(self._state, self.now, self.clock, was_away=away)

    def submit(self, call):
        command = machine.COMMANDS[call.method]
        request = type(call.request).FromString(call.request.SerializeToString())

        def decide(state, ticket, request):
            self._tell("asked", call)
            try:
                return command.decide(state, ticket, request)
            finally:
                self._tell("decided", call)

        try:
            request = command.prepare(call.caller, request) if command.prepare else request
        except Refusal as refusal:
            self._answered(call, refusal.proto)
        else:
            routine = command.routine(request)
            self._until_warm(machine.execute, call, decide, request, routine)
            self._until_warm(react if routine else settle)

    def interrupt(self, call):
        self._tell("interrupted", call)
        self._until_warm(machine.abandon, call)
        self._until_warm(settle)

    def commit(self):
        state, store = self._state, self.store
        self._until_warm(machine.flush)
        self._tell_events()
        store.append(state.events)
        store.bodies.update(state.new_bodies)
        changes = state.take_changes()
        # A real writer decides on while these are written, and a fetch would find the rows from before.
        assert all(self.holds(key) for rows in changes for key in rows.keys), "forgotten before it is stored"
        store.save(changes)
        for body in state.wanted_bodies:
            body.content_type, body.data = store.bodies[body.ref]
            body.ref = body.size = 0
        history, self._history, self._events_told = self._history, [], 0
        state.events, state.new_bodies, state.wanted_bodies = [], {}, []
        return history

    def holds(self, stored_key):
        kind, _, key = stored_key.partition(":")
        parts = self._state._parts.get(kind)
        return key in (self._state._tables[kind] if parts is None else parts.get(key[:15], ()))

    def evict(self):
        """Empties the caches. Only right after a commit."""
        self._state.bodies.clear()
        self._state.evict()

    def _answered(self, call, answer):
        assert call.answer is None, f"{call.method} was answered twice"
        call.answer = answer
        self._tell("answered", call)

    def _tell(self, kind, thing):
        self._tell_events()
        self._history.append((kind, thing))

    def _tell_events(self):
        events, bodies = self._state.events, self._state.new_bodies
        if len(events) > self._events_told:
            fresh = events[self._events_told :]
            self._history += [(e.KIND, (to_message(e), bodies.get(e.position))) for e in fresh]
            self._events_told = len(events)

    def _until_warm(self, step, *arguments):
        while True:
            try:
                return step(self._state, *arguments)
            except Cold as cold:
                self.store.fetch(self._state, cold.keys)
                if seconds := self.fetch_seconds():
                    self._move_clocks(seconds)

    def rows_that_replay_differs_on(self):
        """Replays the log from nothing into another store, forgetting all that it can now and then."""
        replica, projection = Store(), Projection()
        for stored, message in zip(self.store.events, self.store.log, strict=True):
            event = from_message(message)
            assert event == stored, "an event changes on its way through an export"
            while True:
                try:
                    evolve(projection, event)
                    break
                except Cold as cold:
                    replica.fetch(projection, cold.keys)
            if event.position % 50 == 0:
                replica.save(projection.take_changes())
                projection.evict()
        replica.save(projection.take_changes())
        return _differences(self.store.rows, replica.rows)

    def indexes_that_a_load_differs_on(self):
        loaded = Projection()
        self.store.load_open(loaded)
        loaded.index()
        return _differences(_plain(self._state.live), _plain(loaded.live))

    def leaks(self):
        """What is still in memory apart from rows and bounded caches."""
        kept = {
            name: value
            for name, value in vars(self._state).items()
            if not (name in _CACHES or name.startswith("_") or isinstance(value, Table | Parts))
        }
        kept["timers"] = [] if kept["timers"].next_deadline() is None else ["set"]
        return {name: value for name, value in _plain(kept).items() if isinstance(value, dict | list)}


def _plain(value):
    """Indexes as nested dicts and lists, without what is empty."""
    if isinstance(value, list | deque | set):
        return list(value)
    if not isinstance(value, dict):
        if hasattr(value, "__struct_fields__") or not type(value).__module__.startswith("turnkeeper_server"):
            return value
        names = getattr(value, "__slots__", None) or vars(value)
        value = {name: getattr(value, name) for name in names}
    members = ((key, _plain(member)) for key, member in value.items())
    return {key: member for key, member in members if member != {} and member != []}


def _differences(ours, theirs):
    return {
        key: (ours.get(key), theirs.get(key))
        for key in {**ours, **theirs}
        if ours.get(key) != theirs.get(key)
    }
