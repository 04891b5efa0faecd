"""Judges a log by the promises. It imports nothing of the core, so a fault there cannot excuse itself."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from .logs import Difference
from .scratch import Spilled

ONE_LIVE_RUN = "One live run"
NOTHING_LOST = "Nothing accepted is lost"
STALE_RUNS = "Stale runs change nothing"
NO_BLIND_REPEAT = "No blind repeat"
ORIGIN_SURVIVES = "Origin survives"
LOG_IS_TRUTH = "The log is the truth"

_DAY = 86_400_000_000
_LEARNT = (ev.ROUTE_READ, ev.ROUTE_INBOX)


class _Dispatch(NamedTuple):
    agent: str
    session: str
    key: str
    root: str
    key_name: str
    entered: bool
    state: int = 0


class _Run(NamedTuple):
    dispatch: str
    facts: _Dispatch


class _Hold(NamedTuple):
    run: str
    fence: int
    lenders: tuple[str, ...]


class Promises:
    """Takes in events in order, and raises a Difference at the first that breaks a promise."""

    def __init__(self) -> None:
        self._event = ev.Event()
        self._judges: dict[str, Callable[[Any], None]] = {
            name.removeprefix("_on_"): getattr(self, name) for name in dir(self) if name.startswith("_on_")
        }
        self._unfinished: dict[str, _Dispatch] = {}
        self._finished = Spilled(_Dispatch)
        self._keys: dict[tuple[str, str], str] = {}
        self._requests = Spilled(tuple[str, int])
        self._runs: dict[str, _Run] = {}
        self._stopped: set[str] = set()
        self._run_of_session: dict[str, str] = {}
        self._live_runs = Counter[str]()
        # By agent and by whether an operator set it.
        self._max_live: dict[tuple[str, bool], int] = {}
        self._holds: dict[str, _Hold] = {}
        # Each effect's state, and the run that began it last.
        self._effects = Spilled(tuple[int, str])
        self._open_effects: dict[str, str] = {}
        # Callers that are owed an outcome, by callee; and whether a caller has learnt it, by both.
        self._owed: dict[str, set[str]] = {}
        self._learnt = Spilled(bool)
        # By dispatch: the callees for which its run is blocked.
        self._waits: dict[str, set[str]] = {}
        # Dispatches whose run has ended with no word of what comes next.
        self._adrift: set[str] = set()

    def __call__(self, events: list[ev.Event]) -> None:
        for event in events:
            former, self._event = self._event, event
            grows = event.serial > former.serial and event.serial >= event.at
            self._require(grows, LOG_IS_TRUTH, "its serial goes back, so an id or a fence could repeat")
            if judge := self._judges.get(event.KIND):
                judge(event)

    def conclude(self) -> None:
        """For the end of a commit, by which all consequences have been drawn."""
        for dispatch in self._adrift:
            raise _broken(NOTHING_LOST, f"{dispatch} has neither an outcome nor a reason to wait")
        for callee, callers in self._owed.items():
            if callee not in self._unfinished:
                raise _broken(NOTHING_LOST, f"{min(callers)} never gets the outcome of {callee}")
        for effect, run in self._open_effects.items():
            if run not in self._runs:
                raise _broken(NO_BLIND_REPEAT, f"{effect!r} is not marked unknown, though {run} has ended")

    def _require(self, holds: object, promise: str, problem: str, *names: object) -> None:
        if not holds:
            event = self._event
            where = f"At event {event.position} ({event.KIND}), "
            raise _broken(promise, where + problem.format(*names))

    def _require_good(self, run: str) -> _Run:
        good = run in self._runs and run not in self._stopped
        self._require(good, STALE_RUNS, "{} acts though it is stopped or over", run)
        return self._runs[run]

    def _own_dispatch(self, problem: str) -> _Dispatch:
        id = self._event.dispatch
        self._require(id in self._unfinished, NOTHING_LOST, problem, id)
        return self._unfinished[id]

    def _on_policy_set(self, changed: ev.PolicySet) -> None:
        self._max_live.pop((changed.agent, changed.operator), None)
        if changed.policy.max_live is not None:
            self._max_live[changed.agent, changed.operator] = changed.policy.max_live

    def _on_admitted(self, admitted: ev.Admitted) -> None:
        id, work, stamp = admitted.dispatch, admitted.work, admitted.provenance
        self._require(id == f"d_{admitted.serial:013x}", LOG_IS_TRUTH, "{} is not a new id", id)
        self._check_origin(stamp, of_outcome=bool(admitted.outcome_state))
        if key := work.key:
            first = self._keys.setdefault((work.agent, key), id)
            self._require(
                first == id, NO_BLIND_REPEAT, "{} takes the key {!r} of unfinished {}", id, key, first
            )
        if request := admitted.request:
            if (earlier := self._requests.get(request)) and admitted.at - earlier[1] < _DAY:
                made = self._finished.get(earlier[0])
                withdrew = made and made.entered and made.state == pb.DISPATCH_STATE_CANCELLED
                self._require(
                    withdrew, NO_BLIND_REPEAT, "{} repeats the request that made {}", id, earlier[0]
                )
            self._requests[request] = (id, admitted.at)
        self._unfinished[id] = _Dispatch(
            work.agent, admitted.session, key, stamp.root or id, stamp.key_name, bool(admitted.lease)
        )

    def _on_folded(self, folded: ev.Folded) -> None:
        self._check_origin(folded.provenance, of_outcome=False)

    def _check_origin(self, stamp: ev.Provenance, of_outcome: bool) -> None:
        self._require(stamp.kind, ORIGIN_SURVIVES, "a message has no origin")
        if not (stamp.cause or stamp.source_run or of_outcome):
            return
        if of_outcome:
            cause = self._finished.get(stamp.cause)
            self._require(cause, NOTHING_LOST, "the outcome of {} is passed on before it exists", stamp.cause)
        else:
            run = self._require_good(stamp.source_run)
            cause = run.facts if run.dispatch == stamp.cause else None
        stamped = (stamp.source_agent, stamp.source_session, stamp.root, stamp.key_name)
        true = cause and stamped == (cause.agent, cause.session, cause.root, cause.key_name)
        self._require(true, ORIGIN_SURVIVES, "its stamp is not that of its cause {}", stamp.cause)
        self._require(stamp.kind != pb.ORIGIN_USER, ORIGIN_SURVIVES, "{} sends as a person", stamp.cause)

    def _on_run_started(self, started: ev.RunStarted) -> None:
        d, run = self._own_dispatch("{} runs though it has its outcome"), started.run
        first = self._run_of_session.setdefault(d.session, run)
        self._require(first == run, ONE_LIVE_RUN, "{} starts beside {} in session {}", run, first, d.session)
        limit = self._max_live.get((d.agent, True), self._max_live.get((d.agent, False), 1))
        self._live_runs[d.agent] += 1
        within = self._live_runs[d.agent] <= limit
        self._require(within, ONE_LIVE_RUN, "{} is past max_live {} of {!r}", run, limit, d.agent)
        self._runs[run] = _Run(started.dispatch, d)

    def _on_run_stopped(self, stopped: ev.RunStopped) -> None:
        self._stopped.add(stopped.run)

    def _on_run_ended(self, ended: ev.RunEnded) -> None:
        run = ended.run
        if ended.end in (pb.RUN_END_RETURNED, pb.RUN_END_FAILED):
            self._require_good(run)
        self._require(run in self._runs, ONE_LIVE_RUN, "{} ends though it is not live", run)
        dispatch, d = self._runs.pop(run)
        self._stopped.discard(run)
        del self._run_of_session[d.session]
        self._live_runs[d.agent] -= 1
        if ended.next:
            self._own_dispatch("{} goes on though it has its outcome")
        elif dispatch in self._unfinished:
            self._adrift.add(dispatch)

    def _on_finished(self, finished: ev.Finished) -> None:
        id, d = finished.dispatch, self._own_dispatch("{} gets a second outcome")
        run = self._run_of_session.get(d.session)
        goes_on = run and self._runs[run].dispatch == id and run not in self._stopped
        self._require(not goes_on, STALE_RUNS, "{} ends, and the token of {} stays good", id, run)
        del self._unfinished[id]
        self._adrift.discard(id)
        self._keys.pop((d.agent, d.key), None)
        self._finished[id] = d._replace(state=finished.state)

    def _on_subscribed(self, subscribed: ev.Subscribed) -> None:
        caller, callee = subscribed.dispatch, subscribed.callee
        self._learnt[caller + callee] = False
        _mark(self._waits, caller, callee, subscribed.blocking)
        if subscribed.reply == pb.REPLY_NONE:
            _mark(self._owed, callee, caller, False)
        elif callee in self._unfinished:
            _mark(self._owed, callee, caller, True)

    def _on_outcome_routed(self, routed: ev.OutcomeRouted) -> None:
        caller, callee = routed.dispatch, routed.callee
        if routed.route in (ev.ROUTE_READY, ev.ROUTE_INBOX):
            there = callee not in self._unfinished
            self._require(there, NOTHING_LOST, "{} is told that unfinished {} has ended", caller, callee)
        if routed.route in _LEARNT:
            once = self._learnt.get(caller + callee) is False
            self._require(once, NOTHING_LOST, "{} learns the outcome of {} twice or unasked", caller, callee)
            self._learnt[caller + callee] = True
        _mark(self._owed, callee, caller, False)
        _mark(self._waits, caller, callee, False)

    def _on_consumed(self, consumed: ev.Consumed) -> None:
        self._require_good(consumed.run)

    def _on_effect_reused(self, reused: ev.EffectReused) -> None:
        self._require_good(reused.run)

    def _on_target_taken(self, taken: ev.TargetTaken) -> None:
        self._require_good(taken.run)
        lenders = taken.lenders
        if hold := self._holds.get(taken.target):
            chain = (*hold.lenders, hold.run)
            lent = lenders == chain and self._is_waiting(hold.run)
            borrowers = chain[len(lenders) + 1 :]
            returned = chain == (*lenders, taken.run, *borrowers) and not self._runs.keys() & borrowers
            problem = "{} takes {!r} from {}"
            self._require(lent or returned, ONE_LIVE_RUN, problem, taken.run, taken.target, hold.run)
        self._holds[taken.target] = _Hold(taken.run, taken.serial, lenders)

    def _is_waiting(self, run: str) -> bool:
        return run in self._runs and bool(self._waits.get(self._runs[run].dispatch))

    def _on_target_released(self, released: ev.TargetReleased) -> None:
        hold = self._holds.pop(released.target, None)
        free = hold and not self._runs.keys() & (*hold.lenders, hold.run)
        self._require(free, ONE_LIVE_RUN, "{!r} is freed under a live run", released.target)

    def _on_effect_begun(self, begun: ev.EffectBegun) -> None:
        effect, run = begun.effect, begun.run
        self._require_good(run)
        if target := begun.target:
            held = self._holds.get(target, ())[:2] == (run, begun.fence)
            self._require(held, ONE_LIVE_RUN, "{} changes {!r} without holding it", run, target)
        if earlier := self._effects.get(effect):
            safe = earlier[0] == pb.EFFECT_STATE_UNKNOWN and begun.idempotent
            self._require(
                safe or earlier[0] == pb.EFFECT_STATE_FAILED,
                NO_BLIND_REPEAT,
                "{!r} is begun again though {} may have done it",
                effect,
                earlier[1],
            )
        self._effects[effect], self._open_effects[effect] = (pb.EFFECT_STATE_INTENDED, run), run

    def _on_effect_ended(self, ended: ev.EffectEnded) -> None:
        effect, by = ended.effect, ended.by
        state, run = self._effects.get(effect) or (0, "")
        unsettled = state in (pb.EFFECT_STATE_INTENDED, pb.EFFECT_STATE_UNKNOWN)
        self._require(unsettled, NO_BLIND_REPEAT, "{!r} ends though it is not open", effect)
        said = by or ended.state == pb.EFFECT_STATE_UNKNOWN
        self._require(said, NO_BLIND_REPEAT, "nobody said how {!r} ended", effect)
        if by != run and by.startswith("d_") and self._is_dispatch(by.partition(".")[0]):
            self._require_good(by)
        self._effects[effect] = (ended.state, run)
        self._open_effects.pop(effect, None)

    def _is_dispatch(self, id: str) -> bool:
        return id in self._unfinished or self._finished.get(id) is not None


def _mark(groups: dict[str, set[str]], group: str, id: str, member: bool) -> None:
    if member:
        groups.setdefault(group, set()).add(id)
    elif members := groups.get(group):
        members.discard(id)
        if not members:
            del groups[group]


def _broken(promise: str, problem: str) -> Difference:
    return Difference(f'The promise "{promise}" is broken. {problem}.')
