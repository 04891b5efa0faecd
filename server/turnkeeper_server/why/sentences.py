"""Events in plain words."""

from collections.abc import Callable, Mapping
from typing import Any

from turnkeeper.v1 import forensics_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..core import ids
from ..core.refusals import listed
from ..core.tables import Tables
from ..events import kinds as ev
from .words import LOST, effect_key, name, word

_FOLDS = {
    pb.FOLD_REQUEST_ID: "retried its call",
    pb.FOLD_CONTENT: "asked for the very same work again",
    pb.FOLD_KEY: "asked for work under the same key",
}
_ENDS = {
    pb.RUN_END_RETURNED: "returned",
    pb.RUN_END_FAILED: "reported an error",
    pb.RUN_END_LOST: "was lost: its worker stopped renewing its lease",
    pb.RUN_END_OUTAGE: "was lost while the server was away",
    pb.RUN_END_CONFIRMED: "stopped, as its worker confirmed",
    pb.RUN_END_FENCED: "was fenced off: its worker never confirmed the stop",
}
_ROUTES = {
    ev.ROUTE_READ: "{caller} read the outcome of {callee}.",
    ev.ROUTE_DROPPED: "The outcome of {callee} was not handed to {caller}, which had ended or was closed.",
    ev.ROUTE_DEADLOCK: "{caller} could never have had the outcome of {callee}, so that wait failed. {reason}",
}
_WITHHELD = {
    pb.EFFECT_STATE_INTENDED: "it was under way",
    pb.EFFECT_STATE_SUCCEEDED: "it had been done",
    pb.EFFECT_STATE_UNKNOWN: "nobody knew whether it had happened",
}
_UNHELD = {
    pb.BLOCKER_KIND_AFTER: "{dispatch} may start, as the work that it came after has completed.",
    pb.BLOCKER_KIND_PARKED: "The key {by} released {dispatch}.",
    pb.BLOCKER_KIND_REPORT: "The report {dispatch} was queued, as its reader had ended.",
}
_ID_FIELDS = ("run", "session", "agent", "target", "effect", "other")


class Narrator:
    """`rows` has the dispatches that are named. Each `_of_KIND` returns a sentence, or "" for no step."""

    def __init__(self, rows: Tables) -> None:
        self._rows = rows

    def step(self, event: ev.Event) -> api.Step | None:
        tell: Callable[[Any], str] | None = getattr(self, "_of_" + event.KIND, None)
        if not (tell and (sentence := tell(event))):
            return None
        step = api.Step(position=event.position, at=event.at, kind=event.KIND, sentence=sentence)
        step.trouble = _is_trouble(event)
        if d := self._rows.dispatches.get(event.dispatch):
            step.ids.update(dispatch=d.id, session=d.session, agent=d.agent)
        step.ids.update({field: value for field in _ID_FIELDS if (value := getattr(event, field, ""))})
        return step

    def _who(self, id: str) -> str:
        """A run or a dispatch, with its agent."""
        d = self._rows.dispatches.get(ids.dispatch_of(id))
        return f"{name(d.agent)} ({id})" if d else id

    def _of_admitted(self, admitted: ev.Admitted) -> str:
        work, stamp, id = admitted.work, admitted.provenance, admitted.dispatch
        agent, sender = name(work.agent), _sender(stamp)
        if admitted.outcome_state:
            verb = "announced through" if stamp.kind == pb.ORIGIN_ANNOUNCE else "put in the inbox of"
            return f"The outcome of {name(stamp.source_agent)} ({stamp.cause}) was {verb} {agent} ({id})."
        verb = "entered" if admitted.lease else "spawned" if admitted.child else "sent a message to"
        facts = [
            work.key and f"key {name(work.key)}",
            _labels(work.labels),
            work.targets and f"to hold {listed(map(name, work.targets))}",
            work.expect and f"expected to change {listed(map(name, work.expect))}",
            admitted.after and f"after {admitted.after}",
            admitted.replaces and f"replacing {listed(admitted.replaces)}",
            admitted.report_to and f"as a report to {admitted.report_to}",
        ]
        parked = " It was parked, as its chain of messages passed the hop budget." * admitted.parked
        return f"{sender} {verb} {agent} ({id}){''.join(f', {fact}' for fact in facts if fact)}.{parked}"

    def _of_folded(self, folded: ev.Folded) -> str:
        call = _FOLDS.get(folded.rule, "repeated a call")
        first = self._who(folded.dispatch)
        return f"{_sender(folded.provenance)} {call}, and was joined to {first}.{_times(folded.count)}"

    def _of_outcome_routed(self, routed: ev.OutcomeRouted) -> str:
        sentence = _ROUTES.get(routed.route, "")
        return sentence.format(
            caller=self._who(routed.dispatch), callee=self._who(routed.callee), reason=routed.reason
        )

    def _of_run_started(self, started: ev.RunStarted) -> str:
        handed = f", with the outcome of {listed(started.outcomes)}" if started.outcomes else ""
        worker = f" on {name(started.worker)}" if started.worker else ""
        return f"{self._who(started.run)} started{worker}{handed}."

    def _of_run_stopped(self, stopped: ev.RunStopped) -> str:
        return f"{self._who(stopped.run)} was told to stop, and its token is refused from here on."

    def _of_run_ended(self, ended: ev.RunEnded) -> str:
        run, end = self._who(ended.run), _ENDS.get(ended.end, "ended")
        if ended.next == pb.DISPATCH_STATE_WAITING:
            return f"{run} {end}, but that is not its outcome: it waits for work that it started."
        if ended.next:
            return f"{run} {end}. The dispatch is tried again."
        # Its outcome is the next step, and says the same.
        return "" if ended.end in (pb.RUN_END_RETURNED, pb.RUN_END_FAILED) else f"{run} {end}."

    def _of_finished(self, finished: ev.Finished) -> str:
        state = word(pb.DispatchState, finished.state)
        was = "was " if finished.state == pb.DISPATCH_STATE_CANCELLED else ""
        return f"{self._who(finished.dispatch)} {was}{state}. {finished.reason}".strip()

    def _of_late_result(self, late: ev.LateResult) -> str:
        return f"{self._who(late.run)} gave a result when it was no longer live. That changed nothing."

    def _of_offered(self, offered: ev.Offered) -> str:
        return f"The message {offered.dispatch} was offered to {self._who(offered.run)}."

    def _of_consumed(self, consumed: ev.Consumed) -> str:
        own = ids.dispatch_of(consumed.run) == consumed.dispatch
        return "" if own else f"{self._who(consumed.run)} took in the message {consumed.dispatch}."

    def _of_requeued(self, requeued: ev.Requeued) -> str:
        return f"The message {requeued.dispatch} was not acknowledged, and went back to the queue."

    def _of_parked(self, parked: ev.Parked) -> str:
        return f"{self._who(parked.dispatch)} was parked, as its chain of messages passed the hop budget."

    def _of_unheld(self, unheld: ev.Unheld) -> str:
        return _UNHELD.get(unheld.what, "").format(dispatch=self._who(unheld.dispatch), by=name(unheld.by))

    def _of_effect_begun(self, begun: ev.EffectBegun) -> str:
        where = f" on {name(begun.target)}" if begun.target else ""
        again = ", again, as it is safe to repeat" * begun.idempotent
        return f"{self._who(begun.run)} began the effect {_key(begun.effect)}{where}{again}."

    def _of_effect_ended(self, ended: ev.EffectEnded) -> str:
        effect = f"The effect {_key(ended.effect)} of {self._who(ended.dispatch)}"
        if ended.state == pb.EFFECT_STATE_UNKNOWN:
            how = "its run could not tell" if ended.by else "its run ended with it open"
            return f"{effect} may or may not have happened: {how}."
        said = "" if ids.dispatch_of(ended.by) == ended.dispatch else f", said {name(ended.by)}"
        return f"{effect} {word(pb.EffectState, ended.state)}{said}."

    def _of_effect_reused(self, reused: ev.EffectReused) -> str:
        why = _WITHHELD.get(reused.state, "it had been begun")
        return f"{self._who(reused.run)} was kept from repeating the effect {_key(reused.effect)}: {why}."

    def _of_target_taken(self, taken: ev.TargetTaken) -> str:
        before = f"{name(taken.previous_agent)} ({taken.previous_run})"
        former = f", lent by {before}" if taken.lenders else f", after {before}" * bool(taken.previous_run)
        return f"{self._who(taken.run)} took {name(taken.target)} with fence {taken.serial}{former}."

    def _of_target_released(self, released: ev.TargetReleased) -> str:
        return f"{name(released.target)} was free again."

    def _of_refused(self, refused: ev.Refused) -> str:
        who = self._who(refused.run) if refused.run else f"A call by {name(refused.caller or 'someone')}"
        return (
            f"{who} was refused ({word(pb.Reason, refused.reason)}): {refused.message}{_times(refused.count)}"
        )

    def _of_noticed(self, noticed: ev.Noticed) -> str:
        return f"{self._who(noticed.dispatch)} was told of the collision on {name(noticed.notice.target)}."

    def _of_noted(self, noted: ev.Noted) -> str:
        who = (
            self._who(noted.run) if noted.run else f"a caller with no run and the key {name(noted.key_name)}"
        )
        facts = (name(noted.what), noted.target and f"on {name(noted.target)}", _labels(noted.labels))
        verb = "refused" if noted.refused else "noted for"
        return f"A gate {verb} {who}: {', '.join(filter(None, facts))}.{_times(noted.count)}"

    def _of_session_opened(self, opened: ev.SessionOpened) -> str:
        if opened.kind == pb.SESSION_KIND_CHILD:
            return ""
        what = f"the session {name(opened.name)}" if opened.kind == pb.SESSION_KIND_NAMED else "a session"
        return f"{name(opened.made_by)} opened {what} with {name(opened.agent)} ({opened.session})."

    def _of_session_closed(self, closed: ev.SessionClosed) -> str:
        return f"{name(closed.by)} closed the session {closed.session}."


def _sender(stamp: ev.Provenance) -> str:
    if stamp.source_run:
        return f"{name(stamp.source_agent)} ({stamp.source_run})"
    who = "A person" if stamp.kind == pb.ORIGIN_USER else "A program"
    facts = (
        f"key {name(stamp.key_name)}",
        stamp.source_agent and f"calling as {name(stamp.source_agent)}",
        stamp.declared_channel and f"said to be on {name(stamp.declared_channel)}",
    )
    return f"{who} ({', '.join(filter(None, facts))})"


def _labels(labels: Mapping[str, str]) -> str:
    return listed(name(f"{key}={value}") for key, value in sorted(labels.items()))


def _key(effect: str) -> str:
    return name(effect_key(effect))


def _times(count: int) -> str:
    return f" That was the {count:,}th time." if count > 1 else ""


def _is_trouble(event: ev.Event) -> bool:
    match event:
        case ev.Refused() | ev.Parked() | ev.Admitted(parked=True) | ev.Noted(refused=True):
            return True
        case ev.OutcomeRouted():
            return event.route == ev.ROUTE_DEADLOCK
        case ev.RunEnded():
            return event.end in (pb.RUN_END_FAILED, *LOST)
        case ev.Finished():
            return event.state in (pb.DISPATCH_STATE_STALLED, pb.DISPATCH_STATE_FAILED)
        case ev.EffectEnded() | ev.EffectReused():
            return event.state == pb.EFFECT_STATE_UNKNOWN
    return False
