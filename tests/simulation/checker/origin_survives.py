from turnkeeper.v1 import types_pb2 as pb

from .ledger import Judge


class OriginSurvives(Judge):
    promise = "Origin survives"

    def on_admitted(self, event, admitted):
        ledger, call, stamp = self.ledger, self.ledger.call, admitted.provenance
        if admitted.outcome_state:
            self._require_of_outcome(stamp, ledger.dispatches[stamp.cause], pb.ORIGIN_ANNOUNCE)
            return
        work, options = call.request.work, call.request.call
        expected = pb.Provenance(declared_channel=work.source_channel, declared_tool=work.source_tool)
        if run := ledger.calling_run(call):
            self._caused_by(expected, run.dispatch)
            expected.kind, expected.source_run, expected.hops = pb.ORIGIN_INTER_SESSION, run.id, stamp.hops
        else:
            is_person = call.caller.role in ("operator", "user") and (options.as_user or not options.sender)
            expected.kind = pb.ORIGIN_USER if is_person else pb.ORIGIN_INTER_SESSION
            expected.source_agent, expected.key_name = options.sender, call.caller.key_name
        self.require(stamp == expected, event.dispatch, "is stamped", stamp, "and not", expected)
        self.require(ledger.body == work.body.data, event.dispatch, "is stored with another body")

    @staticmethod
    def _caused_by(stamp, d):
        stamp.source_agent, stamp.source_session, stamp.cause = d.agent, d.session, d.id
        stamp.root, stamp.key_name = d.admitted.provenance.root or d.id, d.admitted.provenance.key_name

    def _require_of_outcome(self, stamp, d, other_kind=None):
        expected = pb.Provenance()
        expected.CopyFrom(d.admitted.provenance)
        self._caused_by(expected, d)
        expected.source_run, expected.hops = d.run.id if d.run else "", stamp.hops
        expected.kind = pb.ORIGIN_CHILD_RESULT if d.admitted.child else pb.ORIGIN_REPLY
        if stamp.kind == other_kind:
            expected.kind = other_kind
        self.require(stamp == expected, "the outcome of", d.id, "is stamped", stamp, "and not", expected)

    def on_message(self, call, message):
        d = self.ledger.dispatches[message.dispatch]
        self.require(message.provenance == d.admitted.provenance, d.id, "is read as from", message.provenance)
        self.require(message.body.data == d.body, d.id, "is read with another body")

    def on_outcome(self, call, outcome):
        handed_to_run = call.method in ("Poll", "Renew") or outcome.HasField("provenance")
        if handed_to_run and outcome.provenance.kind != pb.ORIGIN_SYSTEM:
            self._require_of_outcome(outcome.provenance, self.ledger.dispatches[outcome.dispatch])
