"""What spans need to know of a dispatch's past. It follows from that dispatch's earlier events alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import types_pb2 as pb

from . import conventions as names
from .attributes import attributes, labels, repeated

_REMEMBERED = 20_000

# A dispatch's events below a position.
Recall = Callable[[str, int], list[ev.Event]]


@dataclass(slots=True)
class Run:
    trace: bytes
    span: bytes
    started_at: int
    worker: str
    attributes: bytes


@dataclass(slots=True)
class Effect:
    serial: int
    begun_at: int
    run: str
    target: str
    fence: int
    # Then its span has been made, and what comes later is a report on it.
    is_unknown: bool = False


@dataclass(slots=True)
class Subject:
    agent: str
    # Of the span of the call that made it.
    trace: bytes
    span: bytes
    attributes: bytes
    labels: bytes
    # Where its latest run is.
    latest_trace: bytes
    runs: dict[str, Run] = field(default_factory=dict)
    # Those that are open or unknown.
    effects: dict[str, Effect] = field(default_factory=dict)


class Subjects:
    def __init__(self, recall: Recall) -> None:
        self._recall = recall
        self._known: dict[str, Subject] = {}

    def of(self, dispatch: str, position: int) -> Subject | None:
        """As it was just before a position. None for an id that the log does not have."""
        subject = self._known.get(dispatch)
        if subject is None and dispatch:
            for event in self._recall(dispatch, position):
                kind = event.WhichOneof("kind")
                if kind == "admitted":
                    subject = self.admit(event)
                elif subject and kind in EVOLVE:
                    EVOLVE[kind](subject, event)
        return subject

    def admit(self, event: ev.Event) -> Subject:
        if len(self._known) >= _REMEMBERED:
            self._known = dict(islice(self._known.items(), _REMEMBERED // 2, None))
        admitted, id = event.admitted, event.dispatch
        work, trace = admitted.work, bytes.fromhex(admitted.trace_id)
        agent, labelled = work.agent, labels(work.labels) if work.labels else b""
        facts = repeated((names.AGENT, agent), (names.AGENT_ID, agent), (names.SESSION, admitted.session))
        facts += attributes((names.DISPATCH, id), (names.KEY, work.key))
        subject = self._known[id] = Subject(agent, trace, event.serial.to_bytes(8), facts, labelled, trace)
        return subject


def _run_started(subject: Subject, event: ev.Event) -> None:
    started = event.run_started
    if trace := started.trace_id:
        subject.latest_trace = bytes.fromhex(trace)
    run, worker = started.run, started.worker
    facts = attributes((names.RUN, run))
    facts += repeated((names.WORKER, worker), (names.ATTEMPT, str(len(subject.runs) + 1)))
    subject.runs[run] = Run(subject.latest_trace, event.serial.to_bytes(8), event.at, worker, facts)


def _effect_begun(subject: Subject, event: ev.Event) -> None:
    begun = event.effect_begun
    subject.effects[begun.effect] = Effect(event.serial, event.at, begun.run, begun.target, begun.fence)


def _effect_ended(subject: Subject, event: ev.Event) -> None:
    ended = event.effect_ended
    begun = subject.effects.pop(ended.effect, None)
    if begun and ended.state == pb.EFFECT_STATE_UNKNOWN:
        begun.is_unknown = True
        subject.effects[ended.effect] = begun


# How each kind of event changes its subject.
EVOLVE: dict[str | None, Callable[[Subject, ev.Event], None]] = {
    "run_started": _run_started,
    "effect_begun": _effect_begun,
    "effect_ended": _effect_ended,
}
