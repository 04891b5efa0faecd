from .ledger import Judge


class LogIsTruth(Judge):
    """The rest of this promise is the simulation's own: replaying the log must give the stored rows."""

    promise = "The log is the truth"

    def __init__(self, ledger):
        super().__init__(ledger)
        self._position = self._serial = 0

    def on_event(self, event, body):
        self.require(event.position == self._position + 1, "a gap before", event.position)
        self.require(max(self._serial + 1, event.at) <= event.serial < 2**53, "a bad serial in", event)
        self._position, self._serial = event.position, event.serial
        self.require(b"tkt:" not in event.SerializeToString(), "a token is logged at", event.position)

    def on_admitted(self, event, admitted):
        self.require(event.dispatch not in self.ledger.dispatches, event.dispatch, "is used twice")
        self.require(not admitted.work.HasField("body"), "a body is in event", event.position)

    def on_receipt(self, call, receipt):
        d = self.ledger.dispatches.get(receipt.dispatch)
        self.require(d, "a receipt for", receipt.dispatch, "which is not in the log")
        told = (receipt.agent, receipt.session, receipt.state, receipt.answered_at)
        self.require(
            told == (d.agent, d.session, d.state, d.finished_at), "the log does not bear out", receipt
        )

    def on_grant(self, call, grant):
        run = self.ledger.runs.get(grant.id)
        self.require(run and run.dispatch.id == grant.message.dispatch, grant.id, "is not in the log")
