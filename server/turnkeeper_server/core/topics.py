"""What an event is filed under, so that it can be found without reading the whole log."""

from collections.abc import Callable, Mapping

from turnkeeper.v1 import events_pb2 as ev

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


def _admitted(event: ev.Event) -> list[str]:
    admitted = event.admitted
    work = admitted.work
    topics = [session(admitted.session)]
    if root := admitted.provenance.root:
        topics.append("root:" + root)
    if work.labels or work.targets or work.expect:
        topics += [topic for name in (*work.targets, *work.expect) for topic in _target(name)]
        topics += _labels(work.labels)
    return topics


def _noted(event: ev.Event) -> list[str]:
    noted = event.noted
    return [*_target(noted.target), *_labels(noted.labels), *([REFUSED] if noted.refused else [])]


# By the event's kind, and apart from its cohort.
OF_KIND: dict[str, Callable[[ev.Event], list[str]]] = {
    "admitted": _admitted,
    "finished": lambda event: [UNSUCCESSFUL] if event.finished.state in (STALLED, FAILED) else [],
    "effect_begun": lambda event: _target(event.effect_begun.target),
    "effect_reused": lambda event: _target(event.effect_reused.target),
    "target_taken": lambda event: _target(event.target_taken.target),
    "target_released": lambda event: _target(event.target_released.target),
    "refused": lambda event: [REFUSED, *_target(event.refused.target)],
    "noted": _noted,
    "session_opened": lambda event: [
        session(event.session_opened.session),
        sessions(event.session_opened.agent),
    ],
    "session_closed": lambda event: [session(event.session_closed.session)],
}


def of(event: ev.Event) -> list[str]:
    topics = OF_KIND.get(event.WhichOneof("kind") or "")
    return topics(event) if topics else []
