"""What has happened so far, as the log and the calls tell it."""

from collections import defaultdict
from dataclasses import dataclass, field

from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import types_pb2 as pb

ADMISSIONS = ("Send", "Spawn", "Resume", "Enter")
AWAITED = (pb.REPLY_INLINE, pb.REPLY_JOIN)
SUCCESSFUL = (pb.DISPATCH_STATE_COMPLETED, pb.DISPATCH_STATE_STALLED)


class Broken(AssertionError):
    pass


class Judge:
    promise = ""

    def __init__(self, ledger):
        self.ledger = ledger

    def require(self, holds, *what):
        if not holds:
            raise Broken(f"{self.promise}: {' '.join(map(str, what))}")


@dataclass(eq=False)
class Dispatch:
    id: str
    admitted: ev.Admitted
    agent: str
    session: str
    body: bytes
    after: str
    parked: bool
    report_to: str
    state: int = pb.DISPATCH_STATE_PENDING
    host: str = ""
    run: "Run | None" = None
    # By callee, and by caller.
    calls: dict = field(default_factory=dict)
    callers: dict = field(default_factory=dict)
    finished: ev.Finished | None = None
    finished_at: int = 0
    result: bytes = b""

    @property
    def held_aside(self):
        return bool(self.after or self.parked or self.report_to)


@dataclass(eq=False)
class Run:
    id: str
    dispatch: Dispatch
    started: ev.RunStarted
    stopped_at: float | None = None
    ended: ev.RunEnded | None = None

    @property
    def good(self):
        return self.stopped_at is None and self.ended is None


@dataclass(eq=False)
class Subscription:
    caller: Dispatch
    callee: Dispatch
    terms: ev.Subscribed
    blocking: bool = False
    route: int = 0

    @property
    def awaits_inline(self):
        return self.blocking and not self.terms.for_receipt

    @property
    def missing(self):
        return not self.route and self.terms.reply in AWAITED and not self.caller.finished


@dataclass(eq=False)
class Effect:
    begun: ev.EffectBegun
    state: int = pb.EFFECT_STATE_INTENDED
    # Until when it may still be happening, on the hasty clock.
    open_until: float = float("inf")
    output: bytes = b""


def is_refusal(answer, reason=None):
    return isinstance(answer, pb.Refusal) and reason in (None, answer.reason)


class Ledger:
    def __init__(self):
        # The hasty clock follows whichever moved further, since only the wall clock outlives a writer.
        self.clock, self._wall, self.hasty_clock = 0.0, 0.0, 0.0
        # The call that is being decided, the body of the event at hand, and the calls that are open.
        self.call, self.body, self.open_calls = None, b"", {}
        self.dispatches, self.unfinished = {}, {}
        self.runs, self.live_runs, self.run_of_token = {}, {}, {}
        self.sessions, self.closed_sessions = {}, set()
        self.holds, self.effects = {}, {}
        self._policies = defaultdict(lambda: [pb.Policy(), pb.Policy()])

    def policy(self, agent, name, default):
        return next(
            (getattr(layer, name) for layer in self._policies[agent] if layer.HasField(name)), default
        )

    def targets_of(self, d):
        return {*d.admitted.work.targets, self.policy(d.agent, "workspace", "")} - {""}

    def running(self, *, agent=None, session=None):
        runs = self.live_runs.values()
        return [run for run in runs if run.dispatch.agent == agent or run.dispatch.session == session]

    def calling_run(self, call):
        request = call.request.call if call.method in ADMISSIONS else call.request
        return self.run_of_token.get(getattr(request, "token", ""))

    def on_clock(self, clocks):
        wall = clocks.wall_microseconds
        self.hasty_clock += max(clocks.monotonic - self.clock, (wall - self._wall) / 1e6 if self._wall else 0)
        self.clock, self._wall = clocks.monotonic, wall

    def on_restarted(self, _):
        self.open_calls.clear()

    def on_asked(self, call):
        self.call = self.open_calls[call] = call

    def on_decided(self, call):
        self.call = None

    def on_answered(self, call):
        self.open_calls.pop(call, None)

    on_interrupted = on_answered

    def on_grant(self, call, grant):
        self.run_of_token[grant.token] = self.runs[grant.id]

    def on_event(self, event, body):
        self.body = body[1] if body else b""

    def on_policy_set(self, event, changed):
        self._policies[changed.agent][0 if changed.operator else 1] = changed.policy

    def on_session_opened(self, event, opened):
        self.sessions[opened.session] = opened

    def on_session_closed(self, event, closed):
        self.closed_sessions.add(closed.session)

    def on_admitted(self, event, admitted):
        body = self.dispatches[admitted.provenance.cause].result if admitted.outcome_state else self.body
        aside = (admitted.after, admitted.parked, admitted.report_to)
        d = Dispatch(event.dispatch, admitted, admitted.work.agent, admitted.session, body, *aside)
        self.dispatches[d.id] = self.unfinished[d.id] = d

    def on_subscribed(self, event, terms):
        caller, callee = self.dispatches[event.dispatch], self.dispatches[terms.callee]
        call = caller.calls.get(callee.id) or Subscription(caller, callee, terms)
        caller.calls[callee.id] = callee.callers[caller.id] = call
        call.terms, call.blocking = terms, terms.blocking
        if not callee.finished:
            call.route = 0

    def on_outcome_routed(self, event, routed):
        call = self.dispatches[event.dispatch].calls[routed.callee]
        call.route, call.blocking = routed.route, False

    def on_run_started(self, event, started):
        d = self.dispatches[event.dispatch]
        d.state = pb.DISPATCH_STATE_RUNNING
        d.run = self.runs[started.run] = self.live_runs[started.run] = Run(started.run, d, started)

    def on_run_stopped(self, event, stopped):
        self.runs[stopped.run].stopped_at = self.clock

    def on_run_ended(self, event, ended):
        run = self.live_runs.pop(ended.run)
        run.ended = ended
        if ended.next:
            run.dispatch.state, run.dispatch.result = ended.next, self.body

    def on_finished(self, event, finished):
        d = self.unfinished.pop(event.dispatch)
        d.state, d.finished, d.finished_at = finished.state, finished, event.at
        if not finished.keeps_result:
            d.result = self.body

    def on_consumed(self, event, consumed):
        d, host = self.dispatches[event.dispatch], self.runs[consumed.run].dispatch
        if host is not d:
            d.state, d.host = pb.DISPATCH_STATE_RUNNING, host.id

    def on_parked(self, event, _):
        self.dispatches[event.dispatch].parked = True

    def on_unheld(self, event, unheld):
        name = {pb.BLOCKER_KIND_AFTER: "after", pb.BLOCKER_KIND_REPORT: "report_to"}.get(
            unheld.what, "parked"
        )
        setattr(self.dispatches[event.dispatch], name, "")

    def on_target_taken(self, event, taken):
        self.holds[taken.target] = (self.runs[taken.run], event.serial)

    def on_target_released(self, event, released):
        del self.holds[released.target]

    def on_effect_begun(self, event, begun):
        self.effects[begun.effect] = Effect(begun)

    def on_effect_ended(self, event, ended):
        effect = self.effects[ended.effect]
        effect.state, effect.output = ended.state, self.body
        effect.open_until = 0 if ended.by else self.hasty_clock + ended.closed_seconds
