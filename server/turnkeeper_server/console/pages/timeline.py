"""The timeline: of the namespace, a session, a tree or a target."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import turnkeeper
from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import views_pb2

from ..activity import Activity, Span, Trail
from ..picture import Picture
from ..scenes import scenes_of
from ..visit import Page, Visit
from ..wording import dispatch_of, size
from .sessions import one_session

_DISPATCHES = 50
_LIVE = 20
# By kind of topic: about as many events as a page of dispatches has there. Each may cost the server a row.
_SCANNED_EVENTS = {"": 500, "session": _DISPATCHES + 3, "root": _DISPATCHES + 1, "target": 100}
_DRAWN_EVENTS = 2000
_REFUSALS = 50


@dataclass(frozen=True)
class Window:
    activity: Activity
    pictures: list[Picture]
    # The page before this one, if there is any.
    older: int
    # When the picture ends, if its dispatches have more events than it can hold.
    cut_at: int

    def holds(self, target: str) -> list[Span]:
        return [span for span in self.activity.spans if span.lane == ("target", target)]


def _choose(events: Sequence[ev.Event], asked: int) -> tuple[list[str], int]:
    """The dispatches that the first of these events are about, and the last position that was taken."""
    ids: dict[str, None] = {}
    taken = 0
    for event in events:
        if id := event.dispatch or dispatch_of(event.refused.other):
            if id not in ids and len(ids) == _DISPATCHES:
                return list(ids), taken
            ids[id] = None
        taken = event.position
    return list(ids), taken if len(events) == asked else 0


async def _latest(visit: Visit, topic: str = "") -> tuple[list[str], int, int]:
    asked = _SCANNED_EVENTS[topic.partition(":")[0]]
    page = await visit.events(asked, topic=topic, newest_first=True, before=visit.number("before"))
    return *_choose(page.events, asked), page.head


async def _live(visit: Visit, most: int, root: str = "") -> Sequence[views_pb2.Dispatch]:
    """A live run belongs in the latest picture, however much has been logged since it began."""
    return [] if visit["before"] else (await visit.dispatches(most, running=True, root=root)).dispatches


async def _window(visit: Visit, ids: Iterable[str], older: int) -> Window:
    chosen = set(filter(None, ids))
    events = await visit.keeper.events(dispatches=chosen, limit=_DRAWN_EVENTS) if chosen else []
    cut_at = events[-1].at if len(events) == _DRAWN_EVENTS else 0
    if events:
        # A caller that is no run has no dispatch under which its refusal could be found.
        refused = await visit.events(_REFUSALS, topic="refused", after=events[0].position)
        events += [e for e in refused.events if not e.dispatch and dispatch_of(e.refused.other) in chosen]
    activity = Activity(sorted(events, key=lambda event: event.position))
    texts = await visit.excerpts(trail.body for trail in activity.trails.values())
    for trail in activity.trails.values():
        found = texts.get(trail.body.ref)
        trail.text = (found.text.strip() if found else "") or _stand_in(trail)
    return Window(activity, list(map(Picture, scenes_of(activity))), older, cut_at)


def _stand_in(trail: Trail) -> str:
    work = trail.admitted.admitted.work
    labels = " ".join(f"{key}={value}" for key, value in sorted(work.labels.items()))
    return work.key or labels or (size(trail.body.size) if trail.body.size else "no message")


async def timeline(visit: Visit) -> Page:
    session = await one_session(visit, visit["session"]) if visit["session"] else None
    ids, older, head = await _latest(visit, f"session:{session.id}" if session else "")
    if session and not visit["before"]:
        ids.append(dispatch_of(session.run.id))
    elif not session:
        ids += [d.receipt.dispatch for d in await _live(visit, _LIVE)]
    return Page(
        "timeline.html", {"window": await _window(visit, ids, older), "session": session, "head": head}
    )


async def tree(visit: Visit) -> Page:
    found = await visit.dispatch(visit["id"])
    root = found.message.provenance.root or found.receipt.dispatch
    ids, older, _ = await _latest(visit, f"root:{root}")
    ids += [d.receipt.dispatch for d in await _live(visit, _LIVE, root)]
    window = await _window(visit, [root, *ids], older)
    trails = window.activity.trails
    tops = [trail for trail in trails.values() if trail.provenance.cause not in trails]
    unfinished = (await visit.dispatches(1, root=root)).dispatches or not trails[root].ended
    return Page("tree.html", {"window": window, "root": trails[root], "tops": tops, "unfinished": unfinished})


async def target(visit: Visit) -> Page:
    if not (name := unicodedata.normalize("NFC", visit["name"].strip())):
        raise turnkeeper.Invalid("This address names no target.")
    ids, older, _ = await _latest(visit, f"target:{name}")
    window = await _window(visit, ids, older)
    if older and not window.holds(name):  # A long queue for it has pushed its holder off the page.
        live = await _live(visit, 1000)
        ids += [d.receipt.dispatch for d in live if any(hold.target == name for hold in d.run.holds)]
        window = await _window(visit, ids, older)
    holds = window.holds(name)
    marks = [mark for mark in window.activity.marks if mark.lane == ("target", name)]
    return Page("target.html", {"window": window, "name": name, "holds": holds[::-1], "marks": marks})
