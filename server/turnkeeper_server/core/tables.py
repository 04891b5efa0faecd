"""Keyed tables of rows, of which memory holds the open ones and a cache of the rest."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from . import ids, rows

R = TypeVar("R", bound=rows.Row)

NOTHING: Mapping[str, Any] = MappingProxyType({})

_encode = msgspec.msgpack.Encoder().encode


class Cold(Exception):
    """These keys are not in memory. Fetch them, `install` the result, and run the same step again."""

    def __init__(self, keys: list[str]) -> None:
        self.keys = keys


class StoredRows(NamedTuple):
    """In columns."""

    keys: list[str]
    open: list[bool]
    data: list[bytes]


class _Kind(Generic[R]):
    """What is common to the rows of one kind: their prefix and type, and which of them have been saved."""

    def __init__(self, kind: str, row_type: type[R]) -> None:
        self.prefix = kind + ":"
        self.decode = msgspec.msgpack.Decoder(row_type).decode
        self.may_be_open = row_type.is_open is not rows.Row.is_open
        self.new: dict[str, R] = {}
        self.changed: dict[str, R] = {}

    def is_unsaved(self, key: str) -> bool:
        return key in self.changed or key in self.new

    def move(self, saved: dict[str, R], into: StoredRows) -> None:
        into.keys.extend(map(self.prefix.__add__, saved))
        into.open.extend(
            [row.is_open() for row in saved.values()] if self.may_be_open else [False] * len(saved)
        )
        into.data.extend(map(_encode, saved.values()))
        saved.clear()


class Table(_Kind[R], dict[str, R | None]):
    """`table[key]` is the row, or None if there is none, or raises `Cold`."""

    def __missing__(self, key: str) -> R | None:
        raise Cold([self.prefix + key])

    def row(self, key: str) -> R:
        """A row that the log says exists."""
        row = self[key]
        assert row is not None, f"{self.prefix}{key} is missing"
        return row

    def rows(self, keys: Iterable[str]) -> list[R]:
        """Several such rows, with one fetch for all that are cold."""
        self.require_warm(keys := list(keys))
        return [self.row(key) for key in keys]

    def require_warm(self, keys: Iterable[str]) -> None:
        if cold := [self.prefix + key for key in keys if key not in self]:
            raise Cold(cold)

    def save(self, key: str, row: R) -> None:
        # A row that is not in memory may still be stored, so only one that is known to be absent is new.
        saved = self.new if key in self.new or self.get(key, row) is None else self.changed
        self[key] = saved[key] = row

    def add(self, key: str, row: R) -> None:
        """Saves a row under an id that has just been made."""
        self[key] = self.new[key] = row

    def forget(self, key: str) -> bool:
        """Makes a closed row cold, unless it has changed since the last `take_changes`."""
        if self.is_unsaved(key):
            return False
        self.pop(key, None)
        return True


class Parts(_Kind[R], dict[str, dict[str, R]]):
    """Rows whose keys start with a dispatch's id. They are in memory exactly when that dispatch is."""

    def of(self, dispatch: rows.Dispatch) -> Mapping[str, R]:
        return self.get(dispatch.id, NOTHING)

    def save(self, key: str, row: R) -> None:
        owned = self.setdefault(ids.dispatch_of(key), {})
        saved = self.changed if key in owned and key not in self.new else self.new
        owned[key] = saved[key] = row


class Tables:
    def __init__(self) -> None:
        self.agents = Table("agent", rows.Agent)
        self.target_rules = Table("target_rule", rows.TargetRule)
        self.sessions = Table("session", rows.Session)
        self.addresses = Table("address", rows.Address)
        self.dispatches = Table("dispatch", rows.Dispatch)
        self.work_keys = Table("work_key", rows.Pointer)
        self.requests = Table("request", rows.Request)
        self.targets = Table("target", rows.Target)
        self.target_effects = Table("target_effect", rows.Pointer)
        self.effects = Parts("effect", rows.Effect)
        self.subscriptions = Parts("subscription", rows.Subscription)
        self._tables: dict[str, Table[Any]] = {
            table.prefix[:-1]: table for table in vars(self).values() if isinstance(table, Table)
        }
        self._parts: dict[str, Parts[Any]] = {"effect": self.effects, "subscription": self.subscriptions}
        self._kinds: list[_Kind[Any]] = [*self._tables.values(), *self._parts.values()]

    def effect(self, id: str) -> rows.Effect | None:
        owner = ids.dispatch_of(id)
        if owned := self.effects.get(owner):
            return owned.get(id)
        if owner not in self.dispatches:
            raise Cold([self.dispatches.prefix + owner])
        return None

    def subscription(self, caller: rows.Dispatch, callee: str) -> rows.Subscription | None:
        return self.subscriptions.of(caller).get(f"{caller.id}/{callee}")

    def calls(self, caller: rows.Dispatch) -> list[rows.Subscription]:
        """A dispatch's subscriptions, in the order in which it made them."""
        return sorted(self.subscriptions.of(caller).values(), key=lambda call: call.position)

    def part_prefixes(self, keys: Iterable[str]) -> list[str]:
        """The key prefixes under which the parts of these rows are stored."""
        prefix = self.dispatches.prefix
        owners = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
        return [parts.prefix + owner for owner in owners for parts in self._parts.values()]

    def install(self, asked: Iterable[str], found: Iterable[tuple[str, bytes]]) -> list[str]:
        """Takes in stored rows, with their parts, and returns the keys that are worth fetching next."""
        for stored_key in asked:
            kind, _, key = stored_key.partition(":")
            self._tables[kind][key] = None
        referred: dict[str, None] = {}
        for stored_key, data in found:
            kind, _, key = stored_key.partition(":")
            if kind in self._parts:
                parts = self._parts[kind]
                parts.setdefault(ids.dispatch_of(key), {})[key] = parts.decode(data)
            else:
                table = self._tables[kind]
                table[key] = row = table.decode(data)
                referred.update(dict.fromkeys(row.refers_to()))
        return [key for key in referred if not self._holds(key)]

    def decode(self, stored_key: str, data: bytes) -> rows.Row:
        row: rows.Row = next(kind for kind in self._kinds if stored_key.startswith(kind.prefix)).decode(data)
        return row

    def _holds(self, stored_key: str) -> bool:
        kind, _, key = stored_key.partition(":")
        return key in self._tables[kind]

    def open_prefixes(self) -> list[str]:
        """The kinds whose open rows are always in memory."""
        return [table.prefix for table in self._tables.values() if table.may_be_open]

    def take_changes(self) -> tuple[StoredRows, StoredRows]:
        """The rows saved since the last call: those that are surely new, which is cheaper, and the others."""
        new, changed = StoredRows([], [], []), StoredRows([], [], [])
        for kind in self._kinds:
            if kind.new:
                kind.move(kind.new, new)
            if kind.changed:
                kind.move(kind.changed, changed)
        return new, changed

    def size(self) -> int:
        return sum(map(len, self._tables.values()))

    def evict(self, sessions_kept: int = 0) -> None:
        """Forgets all but the open rows and their sessions. Every change must have been stored.

        The same few sessions are used again and again, so all of them stay while there are no more
        than `sessions_kept`.
        """
        assert not any(kind.new or kind.changed for kind in self._kinds)
        sessions = {
            d.session: self.sessions[d.session] for d in self.dispatches.values() if d and d.is_open()
        }
        few_sessions = max(len(self.sessions), len(self.addresses)) <= sessions_kept
        for table in self._tables.values():
            if not (few_sessions and (table is self.sessions or table is self.addresses)):
                items = table.items() if table.may_be_open else ()
                kept = {key: row for key, row in items if row and row.is_open()}
                table.clear()
                table.update(kept)
        self.sessions.update(sessions)
        for parts in self._parts.values():
            kept = {owner: owned for owner, owned in parts.items() if owner in self.dispatches}
            parts.clear()
            parts.update(kept)
