from collections import Counter, defaultdict

from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import types_pb2 as pb

from .ledger import ADMISSIONS, AWAITED, SUCCESSFUL, Judge

_UNREAD = (ev.ROUTE_UNSPECIFIED, ev.ROUTE_READY, ev.ROUTE_DEADLOCK)


class NothingLost(Judge):
    promise = "Nothing accepted is lost"

    def __init__(self, ledger):
        super().__init__(ledger)
        self._announcers = defaultdict(set)
        # Subscriptions whose outcome has reached the caller for good.
        self._learned = set()
        # Pairs of a run and a message or outcome that was handed to it.
        self._handed = set()
        # By steered message: the run that has yet to acknowledge it.
        self._on_offer = {}
        # In this batch: what finished, and by (outcome, session) the messages less the routes that say so.
        self._just_finished, self._unexplained = [], Counter()

    def on_admitted(self, event, admitted):
        ledger, stamp = self.ledger, admitted.provenance
        self.require(
            admitted.session not in ledger.closed_sessions, event.dispatch, "enters a closed session"
        )
        self.require(
            ledger.sessions[admitted.session].agent == admitted.work.agent, "another agent's session"
        )
        if admitted.work.announce_to:
            self._announcers[event.dispatch].add(admitted.work.announce_to)
        if admitted.outcome_state:
            self.require(ledger.dispatches[stamp.cause].state == admitted.outcome_state, "a false outcome")
            if stamp.kind == pb.ORIGIN_ANNOUNCE:
                self.require(admitted.work.agent in self._announcers[stamp.cause], "an unasked announcement")
                self._announcers[stamp.cause].remove(admitted.work.agent)
            else:
                self._unexplained[stamp.cause, admitted.session] += 1

    def on_folded(self, event, folded):
        call = self.ledger.call
        if folded.rule != pb.FOLD_REQUEST_ID and event.dispatch in self.ledger.unfinished:
            self._announcers[event.dispatch] |= {call.request.work.announce_to} - {""}
        if run := self.ledger.calling_run(call):
            self._handed.add((run.id, event.dispatch))

    def on_subscribed(self, event, terms):
        call, caller = self.ledger.call, self.ledger.dispatches[event.dispatch]
        known = caller.calls.get(terms.callee)
        if known and terms.reply == pb.REPLY_NONE:
            self.require(known.terms.reply == pb.REPLY_NONE, caller.id, "no longer gets", terms.callee)
        if call and call.method in ADMISSIONS and terms.owned and not known:
            self.require(call.request.work.reply in (0, terms.reply), "the reply is not the one asked for")

    def on_run_started(self, event, started):
        ledger = self.ledger
        d = ledger.dispatches[event.dispatch]
        self.require(not (d.finished or d.host or d.held_aside), d.id, "may not start")
        for callee in started.outcomes:
            self.require(d.calls[callee] not in self._learned, d.id, "gets the outcome of", callee, "again")
            self._handed.add((started.run, callee))
        if d.run is None and not d.admitted.lease:
            for other in ledger.unfinished.values():
                if other.id < d.id and (other.session, other.admitted.lane) == (d.session, d.admitted.lane):
                    self.require(
                        other.held_aside or other.host or other.admitted.lease, d.id, "passes", other.id
                    )

    def on_offered(self, event, offered):
        self._handed.add((offered.run, event.dispatch))
        self._on_offer[event.dispatch] = self.ledger.runs[offered.run]

    def on_requeued(self, event, _):
        del self._on_offer[event.dispatch]

    def on_consumed(self, event, consumed):
        d, run = self.ledger.dispatches[event.dispatch], self.ledger.runs[consumed.run]
        self.require(not (d.finished or d.host), d.id, "is taken in twice")
        self._on_offer.pop(d.id, None)
        self.require(d.session == run.dispatch.session, d.id, "is taken into another session")
        if d is not run.dispatch:
            self.require(
                (run.id, d.admitted.provenance.cause if d.report_to else d.id) in self._handed,
                d.id,
                "is unseen",
            )

    def on_outcome(self, call, outcome):
        d = self.ledger.dispatches[outcome.dispatch]
        if run := self.ledger.calling_run(call):
            self._handed.add((run.id, d.id))
        if outcome.provenance.kind != pb.ORIGIN_SYSTEM:
            self.require(d.finished and outcome.state == d.state, "a false outcome for", d.id)
            self.require(outcome.body.data == d.result or outcome.body.ref, "another result for", d.id)

    def on_grant(self, call, grant):
        handed = [outcome.dispatch for outcome in grant.outcomes]
        self.require(handed == self.ledger.runs[grant.id].started.outcomes, grant.id, "lacks its outcomes")

    def on_outcome_routed(self, event, routed):
        ledger = self.ledger
        call = ledger.dispatches[event.dispatch].calls[routed.callee]
        caller, callee = call.caller, call.callee
        self.require(call not in self._learned, caller.id, "gets the outcome of", callee.id, "twice")
        if routed.route == ev.ROUTE_INBOX:
            self._unexplained[callee.id, caller.session] -= 1
        elif routed.route == ev.ROUTE_READ and call.terms.reply != pb.REPLY_NONE:
            told = (caller.run.id, callee.id) in self._handed or call.route == ev.ROUTE_DEADLOCK
            self.require(told, caller.id, "has not seen the outcome of", callee.id)
        elif routed.route == ev.ROUTE_DROPPED:
            nobody_asks = (
                caller.session in ledger.closed_sessions
                or caller.state == pb.DISPATCH_STATE_CANCELLED
                or (caller.finished and call.terms.reply in AWAITED)
                or (callee.finished and callee.finished.quiet)
            )
            self.require(
                nobody_asks or call.route == ev.ROUTE_DEADLOCK, caller.id, "never learns of", callee.id
            )
        if callee.finished and routed.route in (ev.ROUTE_READ, ev.ROUTE_INBOX):
            self._learned.add(call)

    def on_finished(self, event, finished):
        ledger = self.ledger
        d = ledger.dispatches[event.dispatch]
        self.require(not d.finished, d.id, "has two outcomes")
        self._just_finished.append(d)
        self._on_offer.pop(d.id, None)
        if finished.state not in SUCCESSFUL:
            return
        self.require(d.host or (d.run and d.run.ended.end == pb.RUN_END_RETURNED), d.id, "completes unread")
        if ledger.call:
            self.require(ledger.body == ledger.call.request.body.data, d.id, "completes with another result")
        for call in d.calls.values():
            unread = call.terms.reply in AWAITED and call.route in _UNREAD
            self.require(not unread, d.id, "completes without the outcome of", call.callee.id)

    def on_committed(self):
        for id, run in self._on_offer.items():
            self.require(not run.ended, id, "is still offered to", run.id, "which has ended")
        for d in self._just_finished:
            self.require(not self._announcers.pop(d.id, None), d.id, "is not announced")
            for call in d.callers.values():
                self.require(
                    call.route or call.terms.reply == pb.REPLY_NONE, call.caller.id, "is not told of", d.id
                )
        self.require(not any(self._unexplained.values()), "replies do not add up:", self._unexplained)
        self._just_finished.clear()
        self._unexplained.clear()
