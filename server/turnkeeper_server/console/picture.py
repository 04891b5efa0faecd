"""Where each part of a scene goes, in pixels.

A turn takes a millisecond or an hour, so no linear axis shows both a burst and the pause after it. This one
keeps the log's order, gives each step room for its label, and grows with the logarithm of each pause.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

from turnkeeper.v1 import events_pb2 as ev

from .activity import Arrow, Lane, Mark, Span
from .scenes import Scene
from .wording import columns, duration, listed, shortened

_LETTER = 6.3
_LEAST_COLUMNS, _MOST_COLUMNS = 18, 80
_MARGIN = 22
# A short scene is stretched towards the width that a laptop has for it.
_USUAL_WIDTH = 1040
_MOST_STRETCH = 2.5
_AXIS = 26
_PADDING = 12
_LEAST_LANE = {"person": 46, "agent": 66, "target": 52}
# From the top of a lane down, and how high one track of each is.
_TRACKS = {"mark": 22, "wait": 19, "run": 42, "hold": 22}
_BAR_HEIGHT = {"run": 36, "hold": 18}
_ARROW_INSET = 8
_DROP = 7
_TICK_DISTANCE = 120
# A run that starts this soon after its message came did not wait.
_AT_ONCE_MICROSECONDS = 50_000
_CLOCK_FROM_MICROSECONDS = 60_000_000
_RUN_STATES = {
    "returned": "",
    "confirmed": "stopped",
    "fenced": "stopped, fenced",
    "outage": "lost in an outage",
}


@dataclass
class Box:
    """A bar; or, with no height, a line."""

    span: Span
    lines: list[str]
    x: int = 0
    right: int = 0
    y: int = 0
    height: int = 0
    # For a wait: the edge of the run that it drops into.
    drop: int | None = None
    # For a wait: where its label ends.
    label_x: int = 0


@dataclass
class Pin:
    mark: Mark
    label: str
    x: int = 0
    y: int = 0


@dataclass
class Stroke:
    kind: str
    path: str
    origin: tuple[int, int]
    end: tuple[int, int]
    title: str = ""


@dataclass
class Band:
    lane: Lane
    tally: list[str]
    y: int
    height: int


@dataclass
class Tick:
    x: int
    at: int
    # Empty where the time of day says more.
    label: str


@dataclass
class _Moment:
    event: ev.Event
    starts: list[Box] = field(default_factory=list)
    ends: list[Box] = field(default_factory=list)
    pins: list[Pin] = field(default_factory=list)
    arrow: bool = False
    x: int = 0


def _width(text: str) -> int:
    return math.ceil(columns(text) * _LETTER)


def _run_lines(span: Span, room: int = _LEAST_COLUMNS) -> list[str]:
    """Its message on two lines; or on one, above what sets this run apart."""
    text = span.trail.text
    notes = [f"run {span.number}" if span.number > 1 else "", _RUN_STATES.get(span.state, span.state)]
    if note := ", ".join(filter(None, notes)):
        return [shortened(text, room), note]
    text = shortened(text, 2 * room)
    spaces = [index for index, letter in enumerate(text) if letter == " " and columns(text[:index]) <= room]
    if not spaces:
        first = shortened(text, room + 1).removesuffix("…")
        return [line for line in (first, shortened(text[len(first) :], room)) if line]
    middle = min(spaces, key=lambda index: abs(2 * index - len(text)))
    return [text[:middle], shortened(text[middle:], room)]


def _wait_label(span: Span) -> str:
    """It names the message only if no run of its own does."""
    timed = span.end and span.state in ("queued", "waiting")
    state = f"{span.state} {duration(span.microseconds)}" if timed else span.state
    return state if span.trail.runs else f"{shortened(span.trail.text, 26)} · {state}"


class Picture:
    def __init__(self, scene: Scene) -> None:
        self.scene, lanes = scene, scene.lanes()
        self.title = listed([shortened(name, 40) for kind, name in lanes if kind == "agent"])
        self._boxes = {span: Box(span, _lines(span)) for span in scene.spans}
        self._runs = {span.run: box for span, box in self._boxes.items() if span.kind == "run"}
        self.pins = [Pin(mark, _pin_label(mark)) for mark in scene.marks]
        self._moments = self._gather()
        self._instant: set[Span] = set()
        self.width = self._spread(1)
        if self.width < _USUAL_WIDTH:
            self.width = self._spread(
                min((_USUAL_WIDTH - 2 * _MARGIN) / (self.width - 2 * _MARGIN), _MOST_STRETCH)
            )
        self.boxes = [box for span, box in self._boxes.items() if span not in self._instant]
        self.bands: dict[Lane, Band] = {}
        self.height = _AXIS
        for lane in lanes:
            self._stack(lane)
        self._finish_boxes()
        self.strokes = [*map(self._arrow, scene.arrows), *self._stems()]
        self._place_wait_labels()
        times = [moment.event.at for moment in self._moments.values()]
        self.began, self.lasted = min(times), max(times) - min(times)
        self.ticks = self._ticks()

    def kinds(self) -> set[str]:
        """Those that the legend must explain."""
        return {
            *(box.span.kind for box in self.boxes),
            *(arrow.kind for arrow in self.scene.arrows),
            *(mark.kind for mark in self.scene.marks),
        }

    def _gather(self) -> dict[int, _Moment]:
        moments: dict[int, _Moment] = {}

        def moment(event: ev.Event) -> _Moment:
            return moments.get(event.position) or moments.setdefault(event.position, _Moment(event))

        for span, box in self._boxes.items():
            moment(span.start).starts.append(box)
            if span.end:
                moment(span.end).ends.append(box)
        for pin in self.pins:
            moment(pin.mark.event).pins.append(pin)
        for arrow in self.scene.arrows:
            moment(arrow.event).arrow = True
        return dict(sorted(moments.items()))

    def _spread(self, stretch: float) -> int:
        """Give each moment its x. Returns the width of it all."""
        x, last = _MARGIN, None
        clear = 0  # Of the last mark's label, which no line may cross.
        for moment in self._moments.values():
            pause = max(0, moment.event.at - last.event.at) if last else 0
            wait = next((box.span for box in moment.ends if box.span.kind == "wait"), None)
            if last and wait and moment.starts and _did_not_wait(wait, last):
                self._instant.add(wait)
                moment.x = last.x - _ARROW_INSET
            else:
                if moment.arrow or moment.pins:
                    x = max(x + round(15 * stretch), clear)
                elif any(box.span.kind != "hold" for box in moment.starts + moment.ends):
                    x += round(5 * stretch)
                elif moment.starts and pause:  # A target, taken for the effect that follows.
                    x = max(x + round(5 * stretch), clear - round(15 * stretch))
                x += round(5 * stretch * math.log10(1 + pause / 10_000))
                for box in moment.ends:
                    x = max(x, box.x + round(self._room(box) * stretch))
                for pin in moment.pins:
                    pin.x, clear = x, x + _width(pin.label) + 20
                moment.x = x
            for box in moment.starts:
                holder = self._runs.get(box.span.run) if box.span.kind == "hold" else None
                box.x = holder.x if holder and holder.span.start.at == moment.event.at else moment.x
            for box in moment.ends:
                box.right = moment.x
            last = moment
        lasting = [box for span, box in self._boxes.items() if not span.end]
        right = max([x + 24 * bool(lasting), *(box.x + round(self._room(box) * stretch) for box in lasting)])
        for box in lasting:
            box.right = right
        return max(right + _MARGIN, clear)

    def _room(self, box: Box) -> int:
        """How long it must be at least. A wait that leads into its own run leaves the talking to that."""
        span = box.span
        if span.kind == "run":
            return max(map(_width, box.lines), default=0) + 14
        if span.kind == "wait" and not span.run.startswith(span.trail.id):
            return _width(box.lines[0]) + 16
        return _width(span.state) + 16 if span.state not in ("", "queued") else 0

    def _stack(self, lane: Lane) -> None:
        top = self.height
        y = top + _PADDING - 4
        if pins := [pin for pin in self.pins if pin.mark.lane == lane]:
            for pin in pins:
                pin.y = y + _TRACKS["mark"] // 2
            y += _TRACKS["mark"]
        for kind in "wait", "run", "hold":
            tracks = _tracks(box for box in self.boxes if box.span.lane == lane and box.span.kind == kind)
            # The first to wait is nearest to the runs, so that no line crosses another on its way down.
            for track in reversed(tracks) if kind == "wait" else tracks:
                for box in track:
                    box.height = _BAR_HEIGHT.get(kind, 0)
                    box.y = y + (15 if kind == "wait" else 4)
                y += _TRACKS[kind]
            y += _DROP if tracks and kind == "wait" else 0
        height = max(y + _PADDING - 2 - top, _LEAST_LANE[lane[0]])
        self.bands[lane] = Band(lane, self.scene.tally(lane), top, height)
        self.height += height

    def _finish_boxes(self) -> None:
        for box in self.boxes:
            if box.span.kind == "wait" and (run := self._runs.get(box.span.run)):
                box.drop = run.y
                box.right = max(box.right, run.x + _ARROW_INSET)
            length = box.right - box.x
            if box.span.kind == "run":
                room = max(_LEAST_COLUMNS, min(int((length - 14) / _LETTER), _MOST_COLUMNS))
                box.lines = _run_lines(box.span, room)
                if (
                    box.span.state == "returned"
                    and box.span.number == 1
                    and _width(" ".join(box.lines)) + 14 <= length
                ):
                    box.lines = [shortened(box.span.trail.text, room)]
            else:
                box.lines = [line for line in box.lines if _width(line) + 10 <= length][:1]

    def _stroke(self, kind: str, source: Lane, run: str, x: int, top: int, bottom: int, title: str) -> Stroke:
        """From a run, or else from the middle of a lane, to the nearer of two edges."""
        band, bar = self.bands[source], self._runs.get(run)
        y = bar.y + bar.height // 2 if bar else band.y + band.height // 2
        end = top if y < top else bottom
        if bar and bar.right < x:
            return Stroke(kind, f"M{bar.right} {y}H{x}V{end}", (bar.right, y), (x, end), title)
        if bar:
            y = bar.y + bar.height if y < top else bar.y
        return Stroke(kind, f"M{x} {y}V{end}", (x, y), (x, end), title)

    def _arrow(self, arrow: Arrow) -> Stroke:
        box = self._runs[arrow.to.run] if arrow.to in self._instant else self._boxes[arrow.to]
        x, gap = self._moments[arrow.event.position].x, 1 if box.height else 3
        title = f"{arrow.kind} from {arrow.source[1]} to {arrow.to.lane[1]}"
        return self._stroke(
            arrow.kind, arrow.source, arrow.run, x, box.y - gap, box.y + box.height + gap, title
        )

    def _stems(self) -> Iterable[Stroke]:
        for pin in self.pins:
            mark = pin.mark
            if mark.source and (mark.source != mark.lane or mark.run in self._runs):
                yield self._stroke(
                    f"stem {mark.kind}", mark.source, mark.run, pin.x, pin.y - 6, pin.y + 6, ""
                )

    def _place_wait_labels(self) -> None:
        """Each goes as far right as it can with no arrow through it."""
        for box in self.boxes:
            if box.span.kind == "wait" and box.lines:
                xs = [s.end[0] for s in self.strokes if (s.origin[1] < box.y) != (s.end[1] < box.y)]
                edges = [box.x, *sorted(x for x in xs if box.x < x < box.right), box.right]
                gaps = [right for left, right in pairwise(edges) if right - left > _width(box.lines[0]) + 6]
                box.label_x = (gaps[-1] if gaps else box.right) - 6

    def _ticks(self) -> list[Tick]:
        ticks: list[Tick] = []
        for moment in self._moments.values():
            at = moment.event.at
            if not ticks or (
                ticks[-1].x + _TICK_DISTANCE <= moment.x <= self.width - 60 and at > ticks[-1].at + 1000
            ):
                near = ticks and self.lasted < _CLOCK_FROM_MICROSECONDS
                ticks.append(Tick(moment.x, at, f"+{duration(at - self.began)}" if near else ""))
        return ticks


def _lines(span: Span) -> list[str]:
    if span.kind == "hold":
        return [span.trail.agent]
    return _run_lines(span) if span.kind == "run" else [_wait_label(span)]


def _pin_label(mark: Mark) -> str:
    label = shortened(mark.label, 28)
    return f"{label}: {mark.state}" if mark.state not in ("", "succeeded") else label


def _did_not_wait(wait: Span, last: _Moment) -> bool:
    first = wait.start is wait.trail.admitted
    return first and last.event is wait.start and wait.microseconds < _AT_ONCE_MICROSECONDS


def _tracks(boxes: Iterable[Box]) -> list[list[Box]]:
    """Each box in the first track that has room for it."""
    tracks: list[list[Box]] = []
    for box in boxes:
        gap = _ARROW_INSET + 4 if box.span.kind == "wait" else 0
        if track := next((track for track in tracks if track[-1].right + gap <= box.x), None):
            track.append(box)
        else:
            tracks.append([box])
    return tracks
