from collections import defaultdict

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from .ledger import ADMISSIONS, Judge, is_refusal

_SLACK = 1e-4


class OneLiveRun(Judge):
    promise = "One live run"

    def __init__(self, ledger):
        super().__init__(ledger)
        # By target: the runs that passed their hold on, and the effects that were begun under this hold.
        self._lenders, self._effects = defaultdict(list), defaultdict(list)
        # By a worker's own lease id: its last renewal and term. By run: the lease that it was handed to.
        self._renewed, self._handed_to = {}, {}

    def on_run_started(self, event, started):
        ledger = self.ledger
        d = ledger.dispatches[event.dispatch]
        self.require(not ledger.running(session=d.session), "a second run in", d.session)
        slots = ledger.policy(d.agent, "max_live", 1)
        self.require(len(ledger.running(agent=d.agent)) < slots, started.run, "is past max_live of", d.agent)
        self.require(d.admitted.lease in ("", started.lease), "another than its caller runs", d.id)
        stopping = [id for id in d.admitted.replaces if not ledger.dispatches[id].run.ended]
        self.require(not stopping, d.id, "starts beside what it replaces")

    def on_grant(self, call, grant):
        ledger = self.ledger
        run, lease = ledger.runs[grant.id], call.request.lease.id
        self.require(run.good, grant.id, "is granted though it is stopped or over")
        self.require(self._handed_to.setdefault(run.id, lease) == lease, grant.id, "went to two workers")
        self._require_held(run, grant.holds)
        lent = {target for target, lenders in self._lenders.items() if run in lenders}
        unheld = set(run.dispatch.admitted.work.targets) - {hold.target for hold in grant.holds} - lent
        self.require(not unheld, grant.id, "is granted without", unheld)

    def _require_held(self, run, holds):
        for hold in holds:
            self.require(
                self.ledger.holds.get(hold.target) == (run, hold.fence), run.id, "is told that it has", hold
            )

    def on_target_taken(self, event, taken):
        ledger, lenders = self.ledger, self._lenders[taken.target]
        taker = ledger.runs[taken.run]
        self.require(taker.good, taker.id, "takes", taken.target, "though it is stopped or over")
        holder, _ = ledger.holds.get(taken.target, (None, 0))
        if holder:
            self._require_quiet(taken.target)
            if taker in lenders:
                borrowers = [*lenders[lenders.index(taker) + 1 :], holder]
                self.require(
                    all(run.ended for run in borrowers), taken.target, "is taken back from a live run"
                )
                del lenders[lenders.index(taker) :]
            else:
                waits = self._waits_for(holder, taker.dispatch)
                self.require(waits, taken.target, "is taken from", holder.id, "by", taker.id)
                lenders.append(holder)

    def _waits_for(self, run, d):
        reached = [
            call.callee for call in run.dispatch.calls.values() if call.awaits_inline and not run.ended
        ]
        for other in reached:
            further = (c.callee for c in other.calls.values() if c.missing or c.awaits_inline)
            reached += [callee for callee in further if callee not in reached]
        return d in reached

    def on_target_released(self, event, released):
        holder, _ = self.ledger.holds[released.target]
        users = [*self._lenders.pop(released.target, ()), holder]
        self.require(all(run.ended for run in users), released.target, "is freed under a live run")
        self._require_quiet(released.target)

    def _require_quiet(self, target):
        for effect in map(self.ledger.effects.get, self._effects.pop(target, ())):
            self.require(
                effect.open_until <= self.ledger.hasty_clock + _SLACK,
                target,
                "changes hands with an effect open",
            )

    def on_effect_begun(self, event, begun):
        if begun.target:
            held = (self.ledger.runs[begun.run], begun.fence)
            self.require(self.ledger.holds.get(begun.target) == held, begun.effect, "begins without the hold")
            self._effects[begun.target].append(begun.effect)

    def on_answered(self, call):
        ledger, answer = self.ledger, call.answer
        if is_refusal(answer):
            return
        run = ledger.calling_run(call)
        if call.method == "Renew" and not call.request.release:
            self._renewed[call.request.lease.id] = (ledger.clock, answer.term_seconds)
        elif call.method == "Check":
            self._require_held(run, answer.holds)
        elif call.method == "BeginEffect" and answer.verdict == api.VERDICT_PROCEED and call.request.target:
            self._require_held(run, [answer.hold])
        elif run and run.good and self._awaits_outcome(call):
            self._require_held(run, answer.receipt.holds)
            lent = [target for target, lenders in self._lenders.items() if run in lenders]
            self.require(not lent, "a wait returns to", run.id, "before it has", lent, "back")

    @staticmethod
    def _awaits_outcome(call):
        if call.method == "Wait":
            return call.request.until in (api.STAGE_UNSPECIFIED, api.STAGE_ANSWERED)
        return call.method in ADMISSIONS and call.request.work.reply == pb.REPLY_INLINE

    def on_run_ended(self, event, ended):
        """Unless its worker says so, a run ends only when that worker can no longer be executing it."""
        ledger = self.ledger
        run, lease, call = ledger.runs[ended.run], self._handed_to.get(ended.run), ledger.call
        if lease is None:
            return
        if call and (
            ledger.calling_run(call) is run or (call.method == "Renew" and call.request.lease.id == lease)
        ):
            return
        renewed_at, term = self._renewed.get(lease, (0, 0))
        # From its stop on, each answer to a renewal has told the worker to end it.
        since = renewed_at if run.stopped_at is None else min(renewed_at, run.stopped_at)
        self.require(ledger.clock + _SLACK >= since + term, run.id, "ends while its worker trusts the lease")
