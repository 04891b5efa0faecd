"""What spans need to know of a dispatch's past. It follows from that dispatch's earlier events alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import types_pb2 as pb

from . import conventions as names

_REMEMBERED = 20_000

# A dispatch's events below a position.
Recall = Callable[[str, int], list[ev.Event]]


def attributes(*pairs: tuple[str, str]) -> bytes:
    """Those that have a value, serialized. Such pieces can be joined, and merged into a span at once."""
    span = Span()
    for key, value in pairs:
        if value:
            span.attributes.add(key=key).value.string_value = value
    return span.SerializeToString()


repeated = lru_cache(maxsize=_REMEMBERED)(attributes)


def labels(given: Mapping[str, str]) -> bytes:
    return attributes(*((names.LABEL + key, value) for key, value in sorted(given.items())))


@dataclass(slots=True)
class Run:
    trace: bytes
    span: bytes
    started_at: int
    worker: str
    attributes: bytes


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
    # The events that began those that are open or unknown, as (at, serial, run, target, fence).
    effects: dict[str, tuple[int, int, str, str, int]] = field(default_factory=dict)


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
                elif subject and kind in NOTES:
                    NOTES[kind](subject, event)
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
    subject.effects[begun.effect] = (event.at, event.serial, begun.run, begun.target, begun.fence)


def _effect_ended(subject: Subject, event: ev.Event) -> None:
    ended = event.effect_ended
    begun = subject.effects.pop(ended.effect, None)
    if begun and ended.state == pb.EFFECT_STATE_UNKNOWN:
        # Its span has been made. A time of 0 marks what comes later as a report on it.
        subject.effects[ended.effect] = (0, *begun[1:])


# How each kind of event changes its subject.
NOTES: dict[str | None, Callable[[Subject, ev.Event], None]] = {
    "run_started": _run_started,
    "effect_begun": _effect_begun,
    "effect_ended": _effect_ended,
}
