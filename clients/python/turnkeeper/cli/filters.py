"""Choosing events for `log`. The server narrows them down as far as its topics allow."""

from __future__ import annotations

import heapq
import unicodedata
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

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
        self._admitted: dict[str, tuple[str, Work]] = {}
        self._look_up = lru_cache(_PAGE)(self._ask)

    def between(self, after: int, before: int, newest_first: bool) -> Iterator[Event]:
        sources = (self._pages(after, before, newest_first, narrowed) for narrowed in self._narrowings())
        merged = heapq.merge(*sources, key=lambda event: event.position, reverse=newest_first)
        return filter(self, (next(same) for _, same in groupby(merged, lambda event: event.position)))

    def _narrowings(self) -> list[dict[str, Any]]:
        """Fields of ListEventsRequest that, between them, select at least all that passes."""
        if self._dispatches:
            return [{"dispatches": self._dispatches}]
        if self._target:
            return [{"topic": "target:" + self._target}]
        if set(self._kinds) == {"refused"}:
            return [{"topic": "refused"}]
        if self._label or self._session:
            topic = "label:" + "=".join(self._label) if self._label else "session:" + self._session
            filed = self._keeper.events(limit=_PAGE, topic=topic)
            dispatches = [event.dispatch for event in filed if event.HasField("admitted")]
            if len(filed) < _PAGE:
                return [{"topic": topic}, *([{"dispatches": dispatches}] if dispatches else [])]
        return [{}]

    def _pages(
        self, after: int, before: int, newest_first: bool, narrowed: dict[str, Any]
    ) -> Iterator[Event]:
        while page := self._keeper.events(
            limit=_PAGE, after=after, before=before, newest_first=newest_first, **narrowed
        ):
            for event in page:
                self._remember(event)
            yield from page
            after, before = (after, page[-1].position) if newest_first else (page[-1].position, before)

    def __call__(self, event: Event) -> bool:
        self._remember(event)
        kind = event.WhichOneof("kind")
        if (self._kinds and kind not in self._kinds) or (
            self._dispatches and event.dispatch not in self._dispatches
        ):
            return False
        detail = getattr(event, kind) if kind else None
        declared = (*event.admitted.work.targets, *event.admitted.work.expect) if self._target else ()
        if self._target and self._target not in (getattr(detail, "target", ""), *declared):
            return False
        if not self._is_about_work:
            return True
        session, work = event.admitted.session, event.admitted.work
        if event.dispatch:
            session, work = self._admitted.get(event.dispatch) or self._look_up(event.dispatch)
        labels = {**work.labels, **event.noted.labels} if self._label else {}
        return (
            self._agent in ("", getattr(detail, "agent", "") or work.agent)
            and self._session in ("", getattr(detail, "session", "") or session)
            and self._key in ("", work.key)
            and (not self._label or labels.get(self._label[0]) == self._label[1])
        )

    @property
    def _is_about_work(self) -> bool:
        return bool(self._agent or self._session or self._key or self._label)

    def _remember(self, event: Event) -> None:
        if self._is_about_work and event.HasField("admitted"):
            if len(self._admitted) > _REMEMBERED:
                self._admitted.clear()
            self._admitted[event.dispatch] = event.admitted.session, event.admitted.work

    def _ask(self, dispatch: str) -> tuple[str, Work]:
        found = self._keeper.events(limit=1, dispatches=[dispatch])[0].admitted
        return found.session, found.work
