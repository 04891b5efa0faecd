from turnkeeper.v1 import types_pb2 as pb

from .ledger import Judge, is_refusal

# What a run that is stopped or over may still be answered.
_REPORTS = ("Complete", "FinishEffect", "Note")
_EVIDENCE = ("refused", "late_result", "noted")


class StaleRunsChangeNothing(Judge):
    promise = "Stale runs change nothing"

    def __init__(self, ledger):
        super().__init__(ledger)
        self._stale_calls = {}

    def on_asked(self, call):
        run = self.ledger.calling_run(call)
        if run and not run.good:
            self._stale_calls[call] = run

    def on_event(self, event, body):
        run = self._stale_calls.get(self.ledger.call)
        if run is None or event.WhichOneof("kind") in _EVIDENCE:
            return
        effect = self.ledger.effects.get(event.effect_ended.effect)
        reports = effect and effect.begun.run == run.id and self.ledger.call.method in _REPORTS
        confirms = event.run_ended.run == run.id and event.run_ended.end == pb.RUN_END_CONFIRMED
        self.require(reports or (confirms and not event.run_ended.next), run.id, "caused", event)

    def on_answered(self, call):
        if run := self._stale_calls.pop(call, None):
            self.require(is_refusal(call.answer) or call.method in _REPORTS, run.id, "may still", call.method)
        elif is_refusal(call.answer, pb.REASON_STALE_TOKEN):
            self.require(not self.ledger.calling_run(call).good, "a live token is refused:", call.answer)
        if call.method == "Renew" and not (call.request.release or is_refusal(call.answer)):
            stale = {id for id in call.request.runs if not self.ledger.runs[id].good}
            stopped = {stop.run for stop in call.answer.orders.stops}
            self.require(stale <= stopped, "a renewal still covers", stale - stopped)

    def on_finished(self, event, finished):
        run = self.ledger.dispatches[event.dispatch].run
        self.require(run is None or not run.good, event.dispatch, "has ended, and its run's token is good")
