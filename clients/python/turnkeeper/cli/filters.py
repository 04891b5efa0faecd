"""Choosing events for `log`. The server narrows them down as far as its topics allow."""

from __future__ import annotations

import heapq
import unicodedata
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from turnkeeper import sync
    from turnkeeper.v1.events_pb2 import Event
    from turnkeeper.v1.types_pb2 import Work

_PAGE = 1_000
_REMEMBERED = 50_000


def _normal(text: str | None) -> str:
    return unicodedata.normalize("NFC", (text or "").strip())


class Filter:
    def __init__(
        self,
        keeper: sync.Keeper,
        dispatches: Sequence[str],
        kinds: Sequence[str],
        agent: str | None,
        session: str | None,
        key: str | None,
        label: str | None,
        target: str | None,
    ) -> None:
        if label and "=" not in label:
            raise click.BadParameter(f"{label!r} is not KEY=VALUE.", param_hint="--label")
        self._keeper, self._kinds = keeper, kinds
        # A run's id starts with its dispatch's.
        self._dispatches = [name.strip().partition(".")[0] for name in dispatches]
        self._agent, self._session = _normal(agent and agent.casefold()), _normal(session)
        self._key, self._target = _normal(key), _normal(target)
        self._label = [_normal(part) for part in label.split("=", 1)] if label else []
        # The session and the work of recent dispatches.
        self._admitted: dict[str, tuple[str, Work]] = {}

    def between(self, after: int, before: int, newest_first: bool) -> Iterator[Event]:
        sources = (self._pages(after, before, newest_first, narrowed) for narrowed in self._narrowings())
        merged = heapq.merge(*sources, key=lambda event: event.position, reverse=newest_first)
        return (next(same) for _, same in groupby(merged, lambda event: event.position))

    def passing(self, events: Sequence[Event]) -> list[Event]:
        """Of at most a page."""
        chosen = [event for event in events if self._passes_alone(event)]
        if not (self._agent or self._session or self._key or self._label):
            return chosen
        if len(self._admitted) > _REMEMBERED:
            self._admitted.clear()
        self._remember(events)
        if unknown := {event.dispatch for event in chosen} - self._admitted.keys() - {""}:
            self._remember(self._keeper.events(dispatches=unknown, before=max(e.position for e in chosen)))
        return [event for event in chosen if self._passes_by_its_work(event)]

    def _narrowings(self) -> list[dict[str, Any]]:
        """Fields of ListEventsRequest that, between them, select at least all that passes."""
        if self._dispatches:
            return _by_dispatch(self._dispatches)
        if self._target:
            return [{"topic": "target:" + self._target}]
        if set(self._kinds) == {"refused"}:
            return [{"topic": "refused"}]
        if self._label or self._session:
            topic = "label:" + "=".join(self._label) if self._label else "session:" + self._session
            filed = self._keeper.events(topic=topic)
            return [{"topic": topic}, *_by_dispatch([e.dispatch for e in filed if e.HasField("admitted")])]
        return [{}]

    def _pages(
        self, after: int, before: int, newest_first: bool, narrowed: dict[str, Any]
    ) -> Iterator[Event]:
        while page := self._keeper.events(
            limit=_PAGE, after=after, before=before, newest_first=newest_first, **narrowed
        ):
            yield from self.passing(page)
            after, before = (after, page[-1].position) if newest_first else (page[-1].position, before)

    def _passes_alone(self, event: Event) -> bool:
        if self._kinds and event.WhichOneof("kind") not in self._kinds:
            return False
        if self._dispatches and event.dispatch not in self._dispatches:
            return False
        if not self._target:
            return True
        work = event.admitted.work
        return self._target in (getattr(_detail(event), "target", ""), *work.targets, *work.expect)

    def _passes_by_its_work(self, event: Event) -> bool:
        session, work = self._admitted.get(event.dispatch) or ("", event.admitted.work)
        if self._key and work.key != self._key:
            return False
        if self._label and {**work.labels, **event.noted.labels}.get(self._label[0]) != self._label[1]:
            return False
        if self._agent and (getattr(_detail(event), "agent", "") or work.agent) != self._agent:
            return False
        return not self._session or (getattr(_detail(event), "session", "") or session) == self._session

    def _remember(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.HasField("admitted"):
                self._admitted[event.dispatch] = event.admitted.session, event.admitted.work


def _by_dispatch(ids: Sequence[str]) -> list[dict[str, Any]]:
    return [{"dispatches": ids[start : start + _PAGE]} for start in range(0, len(ids), _PAGE)]


def _detail(event: Event) -> object:
    return getattr(event, event.WhichOneof("kind") or "", None)
