from turnkeeper.v1 import types_pb2 as pb

from .ledger import Judge, is_refusal


class TrueReasons(Judge):
    """Whatever has not started shows why, and each reason that it shows is so."""

    promise = "Nothing accepted is lost"

    def __init__(self, ledger):
        super().__init__(ledger)
        # By a worker's own id: how it described its lease to this writer. By run: that id.
        self._leases, self._lease_of_run = {}, {}

    def on_restarted(self, _):
        self._leases.clear()

    def on_answered(self, call):
        if call.method == "Renew" and call.request.lease.agents and not is_refusal(call.answer):
            self._leases[call.request.lease.id] = call.request.lease

    def on_grant(self, call, grant):
        self._lease_of_run[self.ledger.runs[grant.id].started.lease] = call.request.lease.id

    def on_receipt(self, call, receipt):
        d = self.ledger.dispatches[receipt.dispatch]
        if call.method != "GetDispatch" or d.state not in (
            pb.DISPATCH_STATE_PENDING,
            pb.DISPATCH_STATE_WAITING,
        ):
            return
        self.require(receipt.blockers, d.id, "waits and shows no reason")
        for blocker in receipt.blockers:
            others = [self.ledger.dispatches[id] for id in blocker.dispatches]
            self.require(self._is_so(d, blocker, others), d.id, "gives a false reason:", blocker)

    def _is_so(self, d, blocker, others):
        ledger = self.ledger
        match blocker.kind:
            case pb.BLOCKER_KIND_NO_WORKER:
                return not self._polling(d.agent)
            case pb.BLOCKER_KIND_WORKERS_BUSY:
                return d.run is not None or not any(map(self._has_room, self._polling(d.agent)))
            case pb.BLOCKER_KIND_SESSION:
                return [run.dispatch for run in ledger.running(session=d.session)] == others
            case pb.BLOCKER_KIND_EARLIER:
                return all(
                    o.id < d.id and o.session == d.session and not (o.finished or o.held_aside)
                    for o in others
                )
            case pb.BLOCKER_KIND_SLOT:
                return len(ledger.running(agent=d.agent)) >= ledger.policy(d.agent, "max_live", 1)
            case pb.BLOCKER_KIND_TARGET:
                return blocker.target in ledger.targets_of(d) and blocker.target in ledger.holds
            case pb.BLOCKER_KIND_RESERVED:
                return others[0].id < d.id and others[0].state in (
                    pb.DISPATCH_STATE_PENDING,
                    pb.DISPATCH_STATE_WAITING,
                )
            case pb.BLOCKER_KIND_BACKOFF:
                return d.run.ended.backoff_seconds > 0
            case pb.BLOCKER_KIND_AFTER:
                return others[0].id == d.after and not others[0].finished
            case pb.BLOCKER_KIND_PARKED:
                return all(other.parked and not other.finished for other in others)
            case pb.BLOCKER_KIND_JOIN:
                return others and all(d.calls[other.id].missing and not other.finished for other in others)
            case pb.BLOCKER_KIND_REPORT:
                return others[0].id == d.report_to and not others[0].finished
            case pb.BLOCKER_KIND_STOPPING:
                return all(other.run.stopped_at is not None and not other.run.ended for other in others)

    def _polling(self, agent):
        """The leases that serve this agent and have a Poll open."""
        polls = (call for call in self.ledger.open_calls if call.method == "Poll")
        leases = filter(None, (self._leases.get(call.request.lease.id) for call in polls))
        return [lease for lease in leases if any(offer.agent == agent for offer in lease.agents)]

    def _has_room(self, lease):
        working = [
            run
            for run in self.ledger.live_runs.values()
            if self._lease_of_run.get(run.started.lease, lease.id) == lease.id
            and (run.dispatch.finished or not any(call.blocking for call in run.dispatch.calls.values()))
        ]
        return not lease.capacity or len(working) < lease.capacity
