"""The parts of an activity that belong in one picture, and what is worth saying of each."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from .activity import Activity, Arrow, Lane, Mark, Span, Trail
from .wording import count


def scenes_of(activity: Activity) -> list["Scene"]:
    """Agents that called each other or shared a target make one scene. The one begun last comes first."""
    leader: dict[Lane, Lane] = {}

    def find(lane: Lane) -> Lane:
        while leader.setdefault(lane, lane) != lane:
            lane = leader[lane]
        return lane

    for one, other in (
        *((arrow.source, arrow.to.lane) for arrow in activity.arrows),
        *((span.lane, span.trail.lane) for span in activity.spans),
        *((mark.source, mark.lane) for mark in activity.marks),
    ):
        if one and one[0] != "person":
            leader[find(one)] = find(other)
    scenes: dict[Lane, Scene] = {}
    for span in activity.spans:
        scenes.setdefault(find(span.lane), Scene()).spans.append(span)
    for arrow in activity.arrows:
        scenes[find(arrow.to.lane)].arrows.append(arrow)
    for mark in activity.marks:
        scenes.setdefault(find(mark.lane), Scene()).marks.append(mark)
    return list(reversed(scenes.values()))


def _most_at_once(spans: Iterable[Span]) -> int:
    changes = [(event.position, step) for s in spans for event, step in ((s.start, 1), (s.end, -1)) if event]
    now = most = 0
    for _, step in sorted(changes):
        now += step
        most = max(most, now)
    return most


@dataclass
class Scene:
    spans: list[Span] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)

    def lanes(self) -> list[Lane]:
        """People, then agents, then targets, each in the order in which they appear."""
        seen = [lane for arrow in self.arrows for lane in (arrow.source, arrow.to.lane)]
        seen += [span.lane for span in self.spans]
        seen += [lane for mark in self.marks for lane in (mark.source, mark.lane) if lane]
        return sorted(dict.fromkeys(seen), key=lambda lane: ("person", "agent", "target").index(lane[0]))

    def roots(self) -> list[Trail]:
        """One dispatch of each tree that has several."""
        trees: dict[str, list[Trail]] = {}
        for trail in dict.fromkeys(span.trail for span in self.spans):
            trees.setdefault(trail.provenance.root or trail.id, []).append(trail)
        return [trails[0] for trails in trees.values() if len(trails) > 1]

    def of(self, lane: Lane, *kinds: str) -> list[Span]:
        return [span for span in self.spans if span.lane == lane and span.kind in kinds]

    def tally(self, lane: Lane) -> list[str]:
        """A few words to put under a lane's name."""
        if holds := self.of(lane, "hold"):
            return [f"target, held {count(len(holds), 'time')}"]
        if not (runs := self.of(lane, "run")):
            return [lane[0]]
        most = _most_at_once(runs)
        together = "" if len(runs) == 1 else ", 1 at a time" if most == 1 else f", up to {most} at once"
        return [count(len(runs), "run") + together, count(_sessions(runs), "session")]

    def summary(self) -> list[str]:
        """What is worth saying of it, in sentences."""
        said = []
        for lane in self.lanes():
            runs = self.of(lane, "run")
            most = _most_at_once(span for span in self.of(lane, "run", "wait") if span.state != "waiting")
            if most > 1 and len(runs) > 1 and _most_at_once(runs) == 1:
                said.append(
                    f"{lane[1]} had {most} messages at once, and ran one at a time, "
                    f"in {count(_sessions(runs), 'session')}."
                )
        items: list[Mark | Span] = [*self.marks, *self.spans]
        found = Counter(f"{item.kind} {item.state}".strip() for item in items)
        return said[:3] + [
            f"{count(found[what], noun)} {singular if found[what] == 1 else plural}."
            for what, (noun, singular, plural) in _WORTH_SAYING.items()
            if found[what]
        ]


def _sessions(spans: list[Span]) -> int:
    return len({span.trail.admitted.admitted.session for span in spans})


_WORTH_SAYING = {
    "wait steered in": ("message", "was steered into a live run", "were steered into a live run"),
    "wait waiting": (
        "run",
        "returned, and its dispatch waited for joined work",
        "returned, and waited for joined work",
    ),
    "wait parked": ("message", "is parked", "are parked"),
    "fold": ("duplicate", "was folded", "were folded"),
    "refusal": ("call", "was refused", "were refused"),
    "run lost": ("run", "was lost", "were lost"),
    "run failed": ("run", "failed", "failed"),
    "run stalled": ("run", "stalled", "stalled"),
    "effect succeeded": ("effect", "succeeded", "succeeded"),
    "effect unknown": ("effect", "is unknown", "are unknown"),
}
