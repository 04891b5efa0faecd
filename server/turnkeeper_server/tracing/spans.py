"""Events as spans. The same events give the same spans, wherever a window of the log begins.

A span's id is the serial of the event that began it. Only events go in, so no body or token can come out.
"""

from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from turnkeeper.v1 import types_pb2 as pb

from ..core import ids
from ..events import kinds as ev
from ..replay.logs import inapplicable
from ..why.words import LOST, effect_key, word
from . import conventions as names
from .attributes import attributes, labels, repeated
from .subjects import EVOLVE, Recall, Subject, Subjects

# Serials stay below 2^53, so this makes a second id from one event.
_MARKER = 1 << 56
_SPAN_BYTES = 200
_EXECUTES = attributes((names.OPERATION, names.EXECUTE_TOOL))


class Tracer:
    def __init__(self, namespace: str, resource: Iterable[tuple[str, str]], recall: Recall) -> None:
        self._namespace = namespace
        self._subjects = Subjects(recall)
        self._empty = ExportTraceServiceRequest()
        resource_spans = self._empty.resource_spans.add()
        for key, value in (*resource, (names.NAMESPACE, namespace)):
            resource_spans.resource.attributes.add(key=key).value.string_value = value
        resource_spans.scope_spans.add().scope.name = "turnkeeper"
        self._makers: dict[str, Callable[[Subject, Any], object]] = {
            name.removeprefix("_on_"): getattr(self, name) for name in dir(self) if name.startswith("_on_")
        }
        self._begin_request()

    def _begin_request(self) -> None:
        self._request = ExportTraceServiceRequest()
        self._request.CopyFrom(self._empty)
        self._spans = self._request.resource_spans[0].scope_spans[0].spans
        # Roughly the bytes of the spans that have not been taken.
        self.size = 0

    def take(self) -> tuple[ExportTraceServiceRequest, int]:
        """The spans made since the last call, and their number."""
        taken = self._request, len(self._spans)
        self._begin_request()
        return taken

    def trace(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            try:
                self._trace(event)
            except (KeyError, ValueError, OverflowError) as error:
                raise inapplicable(event) from error

    def _trace(self, event: ev.Event) -> None:
        make, evolve = self._makers.get(event.KIND), EVOLVE.get(type(event))
        if isinstance(event, ev.Admitted):
            self._send(self._subjects.admit(event), event)
        elif isinstance(event, ev.Refused):
            self._refusal(event)
        elif isinstance(event, ev.Noted):
            self._note(event)
        elif isinstance(event, ev.Finished) and event.state == pb.DISPATCH_STATE_COMPLETED:
            pass  # Its run's span says so.
        elif (make or evolve) and (subject := self._subjects.of(event.dispatch, event.position)):
            if make:
                make(subject, event)
            if evolve:
                evolve(subject, event)
            if isinstance(event, ev.RunStarted):
                self._start(subject, event)

    def _add(
        self, name: str, trace: bytes, serial: int, parent: bytes, began: int, ended: int, facts: bytes
    ) -> Span:
        span = self._spans.add()
        span.MergeFromString(facts)
        span.name, span.trace_id, span.span_id, span.parent_span_id = name, trace, serial.to_bytes(8), parent
        span.start_time_unix_nano = began * 1000
        # The clock may have stepped back, and a viewer needs something to draw.
        span.end_time_unix_nano = (ended if ended > began else began + 1) * 1000
        self.size += len(facts) + _SPAN_BYTES
        return span

    def _mark(self, name: str, subject: Subject, event: ev.Event, run: str = "", facts: bytes = b"") -> Span:
        """An instant, below a run of the subject or else below the call that made it."""
        place = subject.runs.get(run)
        facts = subject.attributes + subject.labels + facts + (place.attributes if place else b"")
        trace, parent = (place.trace, place.span) if place else (subject.trace, subject.span)
        span = self._add(name, trace, event.serial, parent, event.at, event.at, facts)
        span.kind = Span.SPAN_KIND_INTERNAL
        return span

    def _place_of(self, id: str, event: ev.Event) -> tuple[Subject, bytes, bytes] | None:
        """A run's or a dispatch's subject, trace and span."""
        dispatch = ids.dispatch_of(id)
        subject = self._subjects.of(dispatch, event.position) if ids.is_dispatch(dispatch) else None
        if subject is None:
            return None
        place = subject.runs.get(id) or subject
        return subject, place.trace, place.span

    def _involve(self, span: Span, other: str, event: ev.Event) -> None:
        """Names the other party, and links to it."""
        place = self._place_of(other, event)
        span.MergeFromString(
            attributes((names.OTHER, other), (names.OTHER_AGENT, place[0].agent if place else ""))
        )
        if place:
            span.links.add(trace_id=place[1], span_id=place[2])

    def _send(self, subject: Subject, event: ev.Admitted) -> None:
        at, stamp = event.at, event.provenance
        facts = subject.attributes + subject.labels
        facts += repeated(
            (names.MESSAGING_SYSTEM, "turnkeeper"),
            (names.MESSAGING_OPERATION, "send"),
            (names.DESTINATION, subject.agent),
            (names.ORIGIN, word(pb.Origin, stamp.kind)),
            (names.SENDER, stamp.source_agent or stamp.key_name),
            (names.OUTCOME, "parked" if event.parked else ""),
        )
        verb = "enter" if event.lease else "spawn" if event.child else "send"
        parent = bytes.fromhex(event.parent_span)
        span = self._add(f"{verb} {subject.agent}", subject.trace, event.serial, parent, at, at, facts)
        span.kind = Span.SPAN_KIND_PRODUCER
        if stamp.cause and (cause := self._place_of(stamp.source_run or stamp.cause, event)):
            if cause[1] == subject.trace and not parent:
                span.parent_span_id = cause[2]
            elif cause[2] != parent:
                span.links.add(trace_id=cause[1], span_id=cause[2])

    def _start(self, subject: Subject, event: ev.RunStarted) -> None:
        """A span is sent only when it has ended, so this one shows the run meanwhile."""
        self._of_run("start", subject, event.run, event.serial | _MARKER, event.at, b"")

    def _of_run(self, verb: str, subject: Subject, id: str, serial: int, ended: int, facts: bytes) -> Span:
        run = subject.runs[id]
        facts = subject.attributes + subject.labels + run.attributes + facts
        parent = subject.span if run.trace == subject.trace else b""
        span = self._add(f"{verb} {subject.agent}", run.trace, serial, parent, run.started_at, ended, facts)
        span.kind = Span.SPAN_KIND_INTERNAL
        if not parent:
            span.links.add(trace_id=subject.trace, span_id=subject.span)
        return span

    def _on_run_ended(self, subject: Subject, event: ev.RunEnded) -> None:
        id, end = event.run, event.end
        outcome = "waiting" if event.next == pb.DISPATCH_STATE_WAITING else word(pb.RunEnd, end)
        facts = repeated(
            (names.OPERATION, names.INVOKE_AGENT),
            (names.MESSAGING_SYSTEM, "turnkeeper"),
            (names.MESSAGING_OPERATION, "process"),
            (names.OUTCOME, outcome),
        )
        run = subject.runs[id]
        span = self._of_run(names.INVOKE_AGENT, subject, id, int.from_bytes(run.span), event.at, facts)
        span.kind = Span.SPAN_KIND_CONSUMER
        if run.trace == subject.trace:
            span.links.add(trace_id=subject.trace, span_id=subject.span)
        if end in LOST:
            span.MergeFromString(attributes((names.OTHER, run.worker)))
            _fail(span, "run_lost", f"Run {id} of {subject.agent!r} was lost with its worker {run.worker!r}.")
        elif end == pb.RUN_END_FAILED:
            _fail(span, "run_failed", f"Run {id} of {subject.agent!r} reported an error.")

    def _on_effect_ended(self, subject: Subject, event: ev.EffectEnded) -> None:
        id, state = event.effect, event.state
        effect = subject.effects[id]
        key, run, target = effect_key(id), effect.run, effect.target
        place = subject.runs[run]
        facts = attributes((names.TOOL_CALL, id))
        facts += repeated((names.TOOL, key), (names.OUTCOME, word(pb.EffectState, state)))
        if target:
            facts += attributes((names.TARGET, target), (names.FENCE, str(effect.fence)))
        if effect.is_unknown:
            span = self._mark(f"resolve {key}", subject, event, run, facts + attributes((names.BY, event.by)))
            span.links.add(trace_id=place.trace, span_id=effect.serial.to_bytes(8))
            return
        facts = subject.attributes + subject.labels + place.attributes + _EXECUTES + facts
        name = f"{names.EXECUTE_TOOL} {key}"
        span = self._add(name, place.trace, effect.serial, place.span, effect.begun_at, event.at, facts)
        span.kind = Span.SPAN_KIND_INTERNAL
        if state == pb.EFFECT_STATE_UNKNOWN:
            span.MergeFromString(attributes((names.OTHER, target or key)))
            where = f" on {target!r}" if target else ""
            _fail(
                span,
                "effect_unknown",
                f"Nobody knows whether run {run} of {subject.agent!r} did {key!r}{where}.",
            )
        elif state == pb.EFFECT_STATE_FAILED:
            _fail(span, "effect_failed", f"{key!r} did not happen.")

    def _on_effect_reused(self, subject: Subject, event: ev.EffectReused) -> None:
        key = effect_key(event.effect)
        facts = attributes(
            (names.TOOL, key),
            (names.TOOL_CALL, event.effect),
            (names.TARGET, event.target),
            (names.OUTCOME, word(pb.EffectState, event.state)),
        )
        span = self._mark(f"withhold {key}", subject, event, event.run, facts)
        self._involve(span, ids.dispatch_of(event.effect), event)
        if event.state == pb.EFFECT_STATE_UNKNOWN:
            _fail(
                span,
                "effect_unknown",
                f"Run {event.run} may not repeat {event.effect!r}, which is unknown.",
            )

    def _on_target_taken(self, subject: Subject, event: ev.TargetTaken) -> None:
        facts = attributes((names.TARGET, event.target), (names.FENCE, str(event.serial)))
        self._mark(f"hold {event.target}", subject, event, event.run, facts)

    def _on_finished(self, subject: Subject, event: ev.Finished) -> None:
        state = word(pb.DispatchState, event.state)
        facts = attributes((names.OUTCOME, state), (names.BY, event.by))
        span = self._mark(f"{state} {subject.agent}", subject, event, next(reversed(subject.runs), ""), facts)
        if event.state != pb.DISPATCH_STATE_CANCELLED:
            _fail(span, state, event.reason)

    def _on_folded(self, first: Subject, event: ev.Folded) -> None:
        """It is below the run that made the duplicate call, and otherwise below the first call."""
        stamp = event.provenance
        facts = attributes(
            (names.OUTCOME, "same_" + word(pb.Fold, event.rule)),
            (names.SENDER, stamp.source_agent or stamp.key_name),
            (names.COUNT, str(event.count)),
        )
        span = self._mark(f"fold {first.agent}", first, event, "", facts)
        span.links.add(trace_id=first.trace, span_id=first.span)
        if caller := self._place_of(stamp.source_run, event):
            _, span.trace_id, span.parent_span_id = caller

    def _on_outcome_routed(self, subject: Subject, event: ev.OutcomeRouted) -> None:
        if event.route == ev.ROUTE_DEADLOCK:
            span = self._mark("refuse deadlock", subject, event, next(reversed(subject.runs), ""))
            self._involve(span, event.callee, event)
            _fail(span, "deadlock", event.reason)

    def _on_consumed(self, subject: Subject, event: ev.Consumed) -> None:
        if event.run not in subject.runs:
            self._involve(self._mark(f"steer {subject.agent}", subject, event), event.run, event)

    def _on_requeued(self, subject: Subject, event: ev.Requeued) -> None:
        self._mark(f"requeue {subject.agent}", subject, event)

    def _on_parked(self, subject: Subject, event: ev.Parked) -> None:
        self._mark(f"park {subject.agent}", subject, event, "", attributes((names.OUTCOME, "parked")))

    def _on_unheld(self, subject: Subject, event: ev.Unheld) -> None:
        if event.what == pb.BLOCKER_KIND_PARKED:
            self._mark(f"release {subject.agent}", subject, event, "", attributes((names.BY, event.by)))

    def _on_late_result(self, subject: Subject, event: ev.LateResult) -> None:
        self._mark(f"late_result {subject.agent}", subject, event, event.run)

    def _refusal(self, event: ev.Refused) -> None:
        reason = word(pb.Reason, event.reason)
        name = f"refuse {reason}"
        facts = attributes((names.TARGET, event.target), (names.COUNT, str(event.count)))
        if subject := self._subjects.of(event.dispatch, event.position):
            span = self._mark(name, subject, event, event.run, facts)
        else:
            facts += attributes(
                (names.AGENT, event.agent), (names.SENDER, event.caller), (names.RUN, event.run)
            )
            # Its caller has no trace that the log knows of, so it shows with the work that stood in its way.
            if other := self._place_of(event.other, event):
                facts += other[0].labels
                span = self._add(name, other[1], event.serial, other[2], event.at, event.at, facts)
            else:
                span = self._alone(name, event, facts)
        self._involve(span, event.other, event)
        _fail(span, reason, event.message)

    def _note(self, event: ev.Noted) -> None:
        facts = attributes((names.TARGET, event.target), (names.COUNT, str(event.count)))
        facts += labels(event.labels)
        if subject := self._subjects.of(event.dispatch, event.position):
            span = self._mark(event.what, subject, event, event.run, facts)
            # A key may appear once, and the note's own label comes later.
            unique = {attribute.key: attribute.value.string_value for attribute in span.attributes}
            span.ClearField("attributes")
            span.MergeFromString(attributes(*unique.items()))
        else:
            span = self._alone(event.what, event, facts + attributes((names.SENDER, event.key_name)))
        if event.refused:
            who = f"run {event.run}" if event.run else f"a caller with the key {event.key_name!r}"
            where = f" on {event.target!r}" if event.target else ""
            _fail(span, "refused_by_gate", f"A gate refused {who}{where}.")

    def _alone(self, name: str, event: ev.Event, facts: bytes) -> Span:
        trace = sha256(self._namespace.encode()).digest()[:8] + event.serial.to_bytes(8)
        return self._add(name, trace, event.serial, b"", event.at, event.at, facts)


def _fail(span: Span, kind: str, message: str) -> None:
    span.MergeFromString(repeated((names.ERROR, kind)))
    span.status.code, span.status.message = Status.STATUS_CODE_ERROR, message
