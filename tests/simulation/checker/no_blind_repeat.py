from collections import defaultdict

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from .ledger import Judge, is_refusal

_DAY = 86_400e6


class NoBlindRepeat(Judge):
    promise = "No blind repeat"

    def __init__(self, ledger):
        super().__init__(ledger)
        # The dispatches that were made for each request id, each content and each work key.
        self._by_request, self._by_content, self._by_key = {}, {}, defaultdict(list)
        # Effects by target and key, and by the dispatch that began them and key.
        self._of_target, self._of_dispatch = {}, {}
        self._idempotency_keys = {}

    def _request(self, call):
        run = self.ledger.calling_run(call)
        return (run or call.caller.key_name, call.request.call.request_id)

    def _content(self, call):
        """What makes two calls the same, or None for calls that the content rule leaves alone."""
        run, request = self.ledger.calling_run(call), call.request
        spawns = call.method == "Spawn" or (call.method == "Enter" and request.child)
        if not (spawns or (run and call.method != "Enter")):
            return None
        work = pb.Work()
        work.CopyFrom(request.work)
        work.targets[:], work.expect[:] = sorted(set(work.targets)), sorted(set(work.expect))
        caller = run.dispatch if run else (call.caller.key_name, request.call.sender, request.call.as_user)
        return (caller, call.method, work.SerializeToString(deterministic=True))

    def on_admitted(self, event, admitted):
        ledger, call = self.ledger, self.ledger.call
        if admitted.outcome_state:
            return
        if first := self._answered_before(call, event.at):
            self.require(self._withdrew(first), event.dispatch, "repeats the request that made", first.id)
        self._remember(call, event)
        if content := self._content(call):
            first = self._by_content.get(content)
            allowed = call.request.call.allow_duplicate or first not in ledger.unfinished
            self.require(allowed, event.dispatch, "repeats", first)
            self._by_content[content] = event.dispatch
        if key := admitted.work.key:
            earlier = self._by_key[admitted.work.agent, key]
            if earlier:
                self._require_free(ledger.dispatches[earlier[-1]], event, call.request.call.again)
            earlier.append(event.dispatch)

    def _require_free(self, former, event, again):
        self.require(former.finished, event.dispatch, "takes the key of unfinished", former.id)
        ttl = former.admitted.key_ttl_seconds
        kept = (
            former.state == pb.DISPATCH_STATE_COMPLETED
            and ttl
            and event.at + 1 < former.finished_at + ttl * 1e6
        )
        self.require(again or not kept, event.dispatch, "takes the kept key of", former.id)

    @staticmethod
    def _withdrew(d):
        return d.admitted.lease and d.state == pb.DISPATCH_STATE_CANCELLED and d.run is None

    def _answered_before(self, call, now):
        id, at = self._by_request.get(self._request(call), (None, 0))
        first = self.ledger.dispatches.get(id)
        return first if first and (not first.finished or now - at < _DAY) else None

    def _remember(self, call, event):
        if call.request.call.request_id:
            self._by_request[self._request(call)] = (event.dispatch, event.at)

    def on_folded(self, event, folded):
        call, first = self.ledger.call, self.ledger.dispatches[event.dispatch]
        if folded.rule == pb.FOLD_REQUEST_ID:
            self.require(self._by_request[self._request(call)][0] == first.id, "a retry is given", first.id)
            return
        self._remember(call, event)
        work = call.request.work
        same_key = work.key and work.key == first.admitted.work.key
        same_words = folded.rule == pb.FOLD_CONTENT and work.body.data == first.body
        self.require(same_key or same_words, "other work is folded into", first.id)

    def on_effect_begun(self, event, begun):
        ledger, request = self.ledger, self.ledger.call.request
        if not begun.target_scope:
            self._of_dispatch[event.dispatch, request.key] = begun.effect
        if earlier := ledger.effects.get(begun.effect):
            safe = earlier.state == pb.EFFECT_STATE_UNKNOWN and request.idempotent
            self.require(safe or earlier.state == pb.EFFECT_STATE_FAILED, begun.effect, "is begun again")
        elif begun.target_scope:
            first = self._of_target.setdefault((begun.target, request.key), begun.effect)
            self.require(first == begun.effect, begun.effect, "repeats", first)
        else:
            d = ledger.dispatches[event.dispatch]
            for id in self._by_key.get((d.agent, d.admitted.work.key), ()):
                earlier = ledger.effects.get(self._of_dispatch.get((id, request.key)))
                doubtful = earlier and earlier.state in (pb.EFFECT_STATE_INTENDED, pb.EFFECT_STATE_UNKNOWN)
                doubtful = doubtful and ledger.runs[earlier.begun.run].dispatch.id == id
                self.require(not doubtful, begun.effect, "repeats the doubtful effect of", id)

    def on_effect_ended(self, event, ended):
        state = self.ledger.effects[ended.effect].state
        self.require(state in (pb.EFFECT_STATE_INTENDED, pb.EFFECT_STATE_UNKNOWN), ended.effect, "ends twice")
        self.require(self.ledger.call or ended.state == pb.EFFECT_STATE_UNKNOWN, "nobody said how it ended")

    def on_answered(self, call):
        answer = call.answer
        if is_refusal(answer) or call.method != "BeginEffect":
            return
        effect = self.ledger.effects[answer.effect]
        if answer.verdict == api.VERDICT_PROCEED:
            begun = effect.begun
            own = (
                begun.run == self.ledger.calling_run(call).id and begun.request_id == call.request.request_id
            )
            self.require(own and effect.state == pb.EFFECT_STATE_INTENDED, "a second go for", answer.effect)
            first = self._idempotency_keys.setdefault(answer.effect, answer.idempotency_key)
            self.require(first == answer.idempotency_key, "the idempotency key changed for", answer.effect)
        else:
            done = effect.state == pb.EFFECT_STATE_SUCCEEDED
            self.require(done == (answer.verdict == api.VERDICT_DONE), "a false verdict on", answer.effect)
            self.require(answer.output.data == effect.output, "another output for", answer.effect)
