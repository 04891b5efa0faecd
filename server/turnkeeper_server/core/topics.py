"""What an event is filed under, so that it can be found without reading the whole log."""

from collections.abc import Callable, Mapping
from typing import Any

from ..events import kinds as ev
from .rows import FAILED, STALLED

REFUSED = "refused"
UNSUCCESSFUL = "unsuccessful"
# These begin a topic, and a name ends it.
TARGET, LABEL = "target:", "label:"


def session(id: str) -> str:
    return "session:" + id


def sessions(agent: str) -> str:
    return "sessions:" + agent


def cohort(dispatch: str) -> str:
    """Shared by the dispatches made within the same 4 ms. Under load their events are stored together too."""
    return dispatch[:-3]


def _labels(labels: Mapping[str, str]) -> list[str]:
    return [f"{LABEL}{key}={value}" for key, value in labels.items()]


def _target(name: str) -> list[str]:
    return [TARGET + name] if name else []


def _admitted(event: ev.Admitted) -> list[str]:
    work, topics = event.work, [session(event.session)]
    if root := event.provenance.root:
        topics.append("root:" + root)
    if work.labels or work.targets or work.expect:
        topics += [topic for name in (*work.targets, *work.expect) for topic in _target(name)]
        topics += _labels(work.labels)
    return topics


def _noted(event: ev.Noted) -> list[str]:
    return [*_target(event.target), *_labels(event.labels), *([REFUSED] if event.refused else [])]


def _on_target(event: ev.EffectBegun | ev.EffectReused | ev.TargetTaken | ev.TargetReleased) -> list[str]:
    return _target(event.target)


# By the event's kind, and apart from its cohort.
OF_KIND: dict[type[ev.Event], Callable[[Any], list[str]]] = {
    ev.Admitted: _admitted,
    ev.Finished: lambda event: [UNSUCCESSFUL] if event.state in (STALLED, FAILED) else [],
    ev.EffectBegun: _on_target,
    ev.EffectReused: _on_target,
    ev.TargetTaken: _on_target,
    ev.TargetReleased: _on_target,
    ev.Refused: lambda event: [REFUSED, *_target(event.target)],
    ev.Noted: _noted,
    ev.SessionOpened: lambda event: [session(event.session), sessions(event.agent)],
    ev.SessionClosed: lambda event: [session(event.session)],
}


def of(event: ev.Event) -> list[str]:
    topics = OF_KIND.get(type(event))
    return topics(event) if topics else []
