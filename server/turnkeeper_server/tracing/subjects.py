"""What spans need to know of a dispatch's past. It follows from that dispatch's earlier events alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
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
                if isinstance(event, ev.Admitted):
                    subject = self.admit(event)
                elif subject and type(event) in EVOLVE:
                    EVOLVE[type(event)](subject, event)
        return subject

    def admit(self, event: ev.Admitted) -> Subject:
        if len(self._known) >= _REMEMBERED:
            self._known = dict(islice(self._known.items(), _REMEMBERED // 2, None))
        id, work, trace = event.dispatch, event.work, bytes.fromhex(event.trace_id)
        agent, labelled = work.agent, labels(work.labels) if work.labels else b""
        facts = repeated((names.AGENT, agent), (names.AGENT_ID, agent), (names.SESSION, event.session))
        facts += attributes((names.DISPATCH, id), (names.KEY, work.key))
        subject = self._known[id] = Subject(agent, trace, event.serial.to_bytes(8), facts, labelled, trace)
        return subject


def _run_started(subject: Subject, event: ev.RunStarted) -> None:
    if trace := event.trace_id:
        subject.latest_trace = bytes.fromhex(trace)
    run, worker = event.run, event.worker
    facts = attributes((names.RUN, run))
    facts += repeated((names.WORKER, worker), (names.ATTEMPT, str(len(subject.runs) + 1)))
    subject.runs[run] = Run(subject.latest_trace, event.serial.to_bytes(8), event.at, worker, facts)


def _effect_begun(subject: Subject, event: ev.EffectBegun) -> None:
    subject.effects[event.effect] = Effect(event.serial, event.at, event.run, event.target, event.fence)


def _effect_ended(subject: Subject, event: ev.EffectEnded) -> None:
    begun = subject.effects.pop(event.effect, None)
    if begun and event.state == pb.EFFECT_STATE_UNKNOWN:
        begun.is_unknown = True
        subject.effects[event.effect] = begun


# How each kind of event changes its subject.
EVOLVE: dict[type[ev.Event], Callable[[Subject, Any], None]] = {
    ev.RunStarted: _run_started,
    ev.EffectBegun: _effect_begun,
    ev.EffectEnded: _effect_ended,
}
