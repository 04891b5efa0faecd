"""What an event is filed under, so that it can be found without reading the whole log."""

from collections.abc import Iterable, Mapping

from turnkeeper.v1 import events_pb2 as ev

from .rows import FAILED, STALLED

REFUSED = "refused"
UNSUCCESSFUL = "unsuccessful"
_ON_TARGETS = {"effect_begun", "effect_reused", "target_taken", "target_released", "refused", "noted"}


def session(id: str) -> str:
    return "session:" + id


def _labels(labels: Mapping[str, str]) -> list[str]:
    return [f"label:{key}={value}" for key, value in sorted(labels.items())]


def of(kind: str, event: ev.Event) -> Iterable[str]:
    if kind == "admitted":
        admitted = event.admitted
        work = admitted.work
        if not (work.labels or work.targets or work.expect):
            return (session(admitted.session),)
        named = {f"target:{target}": None for target in (*work.targets, *work.expect)}
        return dict.fromkeys((session(admitted.session), *named, *_labels(work.labels)))
    if kind == "finished":
        return (UNSUCCESSFUL,) if event.finished.state in (STALLED, FAILED) else ()
    if kind in _ON_TARGETS:
        target = getattr(event, kind).target
        topics = [f"target:{target}"] if target else []
        if kind == "noted":
            topics += _labels(event.noted.labels)
        if kind == "refused" or (kind == "noted" and event.noted.refused):
            topics.append(REFUSED)
        return dict.fromkeys(topics)
    if kind in ("session_opened", "session_closed"):
        return (session(getattr(event, kind).session),)
    return ()
