"""Events, gathered into what a timeline draws: dispatches with their waits and runs, holds and marks."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import types_pb2 as pb

from .wording import dispatch_of, key_of, word

# Its kind (`person`, `agent` or `target`) and its name.
Lane = tuple[str, str]


@dataclass(eq=False)
class Trail:
    """One dispatch."""

    admitted: ev.Event
    state: str = "pending"
    text: str = "no message"
    runs: list["Span"] = field(default_factory=list)
    wait: "Span | None" = None
    children: list["Trail"] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.admitted.dispatch

    @property
    def agent(self) -> str:
        return self.admitted.admitted.work.agent

    @property
    def lane(self) -> Lane:
        return "agent", self.agent

    @property
    def provenance(self) -> pb.Provenance:
        return self.admitted.admitted.provenance

    @property
    def ended(self) -> bool:
        return self.state not in ("pending", "running", "waiting")

    @property
    def body(self) -> pb.Body:
        if outcome := self.admitted.admitted.outcome_body:
            return pb.Body(ref=outcome, size=self.admitted.admitted.outcome_body_size)
        size = self.admitted.body_size
        return pb.Body(ref=self.admitted.position if size else 0, size=size)


@dataclass(eq=False)
class Span:
    """A `run`, a `wait` or a `hold`. It has no end while it lasts."""

    kind: str
    lane: Lane
    trail: Trail
    start: ev.Event
    end: ev.Event | None = None
    # For a run, how it ended. For a wait, what kind it is.
    state: str = ""
    # For a run, its id. For a hold, the run that holds. For a wait, the run that ended it.
    run: str = ""
    # For a run, which of its dispatch's runs it is.
    number: int = 0

    @property
    def microseconds(self) -> int:
        return self.end.at - self.start.at if self.end else 0


@dataclass(eq=False)
class Mark:
    """An `effect`, a `fold`, a `refusal` or a `note`."""

    kind: str
    lane: Lane
    event: ev.Event
    label: str
    detail: str
    dispatch: str
    # The run that caused it, and the lane to point from if that run is not in the picture.
    run: str = ""
    source: Lane | None = None
    state: str = ""


@dataclass(eq=False)
class Arrow:
    """A `send`, a `spawn` or an `outcome`."""

    kind: str
    event: ev.Event
    source: Lane
    run: str
    to: Span


def sender(provenance: pb.Provenance) -> Lane:
    if provenance.kind == pb.ORIGIN_USER or not provenance.source_agent:
        return "person", provenance.source_agent or provenance.key_name
    return "agent", provenance.source_agent


def caller(refused: ev.Refused) -> Lane:
    """Of a refused call that had no token. The log says `agent:NAME`, `user:NAME` or `key:NAME`."""
    kind, _, name = refused.caller.partition(":")
    return "agent" if kind == "agent" else "person", name


class Activity:
    def __init__(self, events: Iterable[ev.Event]) -> None:
        """`events` are in order, and hold each dispatch's own from its admission on."""
        self.trails: dict[str, Trail] = {}
        self.spans: list[Span] = []
        self.marks: list[Mark] = []
        self.arrows: list[Arrow] = []
        self._holds: dict[str, Span] = {}
        self._effects: dict[str, Mark] = {}
        for event in events:
            kind = event.WhichOneof("kind")
            if kind == "admitted":
                self._admitted(event)
            elif kind == "refused":
                self._refused(event)
            elif (trail := self.trails.get(event.dispatch)) and (take := getattr(self, f"_on_{kind}", None)):
                take(trail, event)

    def _open(self, kind: str, lane: Lane, trail: Trail, event: ev.Event, state: str, run: str = "") -> Span:
        self.spans.append(span := Span(kind, lane, trail, event, state=state, run=run))
        return span

    def _end_wait(self, trail: Trail, event: ev.Event, run: str = "", state: str = "") -> None:
        if wait := trail.wait:
            wait.end, wait.run, wait.state, trail.wait = event, run, state or wait.state, None

    def _admitted(self, event: ev.Event) -> None:
        trail = self.trails[event.dispatch] = Trail(event)
        provenance = trail.provenance
        if cause := self.trails.get(provenance.cause):
            cause.children.append(trail)
        trail.wait = self._open(
            "wait", trail.lane, trail, event, "parked" if event.admitted.parked else "queued"
        )
        kind = "spawn" if event.admitted.child else "outcome" if event.admitted.outcome_state else "send"
        self.arrows.append(Arrow(kind, event, sender(provenance), provenance.source_run, trail.wait))

    def _on_run_started(self, trail: Trail, event: ev.Event) -> None:
        self._end_wait(trail, event, event.run_started.run)
        trail.state = "running"
        trail.runs.append(self._open("run", trail.lane, trail, event, "live", event.run_started.run))
        trail.runs[-1].number = len(trail.runs)

    def _on_run_stopped(self, trail: Trail, event: ev.Event) -> None:
        trail.runs[-1].state = "stopping"

    def _on_run_ended(self, trail: Trail, event: ev.Event) -> None:
        run = trail.runs[-1]
        run.end, run.state = event, word(event.run_ended, "end")
        if following := word(event.run_ended, "next"):
            trail.state = following
            trail.wait = self._open(
                "wait", trail.lane, trail, event, "waiting" if following == "waiting" else "queued"
            )

    def _on_finished(self, trail: Trail, event: ev.Event) -> None:
        trail.state = word(event.finished, "state")
        self._end_wait(trail, event, state="" if trail.state == "completed" else trail.state)
        if trail.state == "stalled" and trail.runs:
            trail.runs[-1].state = "stalled"

    def _on_consumed(self, trail: Trail, event: ev.Event) -> None:
        if dispatch_of(event.consumed.run) != trail.id:
            trail.state = "running"
            self._end_wait(trail, event, event.consumed.run, "steered in")

    def _on_requeued(self, trail: Trail, event: ev.Event) -> None:
        if trail.wait:
            trail.wait.state = "requeued"

    def _on_parked(self, trail: Trail, event: ev.Event) -> None:
        if trail.wait:
            trail.wait.state = "parked"

    def _on_unheld(self, trail: Trail, event: ev.Event) -> None:
        if trail.wait and trail.wait.state == "parked":
            trail.wait.state = "released"

    def _on_outcome_routed(self, trail: Trail, event: ev.Event) -> None:
        callee = self.trails.get(event.outcome_routed.callee)
        if callee and event.outcome_routed.route == ev.ROUTE_READY and (trail.wait or trail.runs):
            run = callee.runs[-1].run if callee.runs else ""
            self.arrows.append(Arrow("outcome", event, callee.lane, run, trail.wait or trail.runs[-1]))

    def _on_target_taken(self, trail: Trail, event: ev.Event) -> None:
        taken = event.target_taken
        if passed_on := self._holds.get(taken.target):
            passed_on.end = event
        self._holds[taken.target] = self._open("hold", ("target", taken.target), trail, event, "", taken.run)

    def _on_target_released(self, trail: Trail, event: ev.Event) -> None:
        if hold := self._holds.pop(event.target_released.target, None):
            hold.end = event

    def _mark(self, kind: str, trail: Trail, event: ev.Event, label: str, detail: str) -> Mark:
        fields = getattr(event, event.WhichOneof("kind") or "")
        lane = ("target", fields.target) if fields.target else trail.lane
        self.marks.append(mark := Mark(kind, lane, event, label, detail, trail.id, fields.run, trail.lane))
        return mark

    def _on_effect_begun(self, trail: Trail, event: ev.Event) -> None:
        key = key_of(event.effect_begun.effect)
        mark = self._effects[event.effect_begun.effect] = self._mark(
            "effect", trail, event, key, f"Effect {key}"
        )
        mark.state = "intended"

    def _on_effect_ended(self, trail: Trail, event: ev.Event) -> None:
        if mark := self._effects.get(event.effect_ended.effect):
            mark.state = word(event.effect_ended, "state")

    def _on_effect_reused(self, trail: Trail, event: ev.Event) -> None:
        key, state = key_of(event.effect_reused.effect), word(event.effect_reused, "state")
        self._mark(
            "fold", trail, event, f"{key}: not repeated", f"Effect {key} was {state}, and was not run again"
        )

    def _on_noted(self, trail: Trail, event: ev.Event) -> None:
        what = event.noted.what
        if event.noted.refused:
            self._mark("refusal", trail, event, f"refused: {what}", f"A gate refused {what}")
        else:
            self._mark("note", trail, event, what, f"A gate saw {what}")

    def _on_folded(self, trail: Trail, event: ev.Event) -> None:
        folded = event.folded
        detail = f"A duplicate joined {trail.id}, by the rule: {word(folded, 'rule')}"
        run, source = folded.provenance.source_run, sender(folded.provenance)
        self.marks.append(Mark("fold", trail.lane, event, "duplicate folded", detail, trail.id, run, source))

    def _refused(self, event: ev.Event) -> None:
        refused, trail = event.refused, self.trails.get(event.dispatch)
        label = f"refused: {word(refused, 'reason')}"
        if trail:
            self._mark("refusal", trail, event, label, refused.message)
        elif refused.agent:
            source = caller(refused)
            lane, other = ("agent", refused.agent), dispatch_of(refused.other)
            self.marks.append(Mark("refusal", lane, event, label, refused.message, other, source=source))
