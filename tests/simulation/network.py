"""Carries calls to the writer and answers back, and loses, repeats, delays and interrupts them."""

import zlib
from collections import Counter

from tests.simulation.checker import Checker
from tests.support.memory import WORKER, Call, MemoryWriter
from turnkeeper.v1 import events_pb2 as ev
from turnkeeper.v1 import types_pb2 as pb


class Errand:
    """One call as its caller sees it: tried until it is answered or given up."""

    __slots__ = ("caller", "done", "method", "request", "then")

    def __init__(self, method, request, caller, then):
        self.method, self.request, self.caller, self.then = method, request, caller, then
        self.done = False


class Network:
    def __init__(self, dice, after_commit, trace):
        self.writer, self.checker = MemoryWriter(), Checker()
        self._dice, self._after_commit, self._trace = dice, after_commit, trace
        self.faulty = True
        self.open, self._delayed = {}, []
        self.calls_made = 0
        self.coverage = Counter()
        # Of every event and answer so far.
        self.checksum = 0

    def call(self, method, request, then=None, caller=WORKER):
        errand = Errand(method, request, caller, then)
        if self._fault("delay", 0.02):
            self._delayed.append(errand)
        else:
            self._submit(errand)
        return errand

    def _fault(self, name, chance):
        return self.faulty and self._dice.rolls(name, chance)

    def _submit(self, errand):
        call = Call(errand.caller, errand.method, errand.request)
        self.open[call] = errand
        self.calls_made += 1
        self.writer.submit(call)

    def commit(self, *, answers_arrive=True):
        history = self.writer.commit()
        self._trace(history)
        self.checker.check(history)
        self._after_commit(self.writer)
        answered = []
        for kind, thing in history:
            if kind == "answered":
                self._record(thing.answer, "refusal" if isinstance(thing.answer, pb.Refusal) else "")
                answered.append((self.open.pop(thing, None), thing.answer))
            elif isinstance(thing, tuple):
                self._record(thing[0], kind)
        for errand, answer in answered:
            if errand is None or errand.done:
                continue
            if not answers_arrive or self._fault("lost answer", 0.03):
                self._delayed.append(errand)
            else:
                errand.done = True
                if errand.then:
                    errand.then(answer)
        return bool(history)

    def _record(self, message, kind):
        self.checksum = zlib.crc32(message.SerializeToString(deterministic=True), self.checksum)
        if kind == "refusal":
            self.coverage[pb.Reason.Name(message.reason)] += 1
        elif kind:
            self.coverage[kind] += 1
            if detail := _DETAILS.get(kind):
                self.coverage[detail[0].Name(getattr(getattr(message, kind), detail[1]))] += 1

    def deliver_delayed(self):
        due = [errand for errand in self._delayed if not self._fault("delay", 0.2)]
        self._delayed = [errand for errand in self._delayed if errand not in due]
        for errand in due:
            if not errand.done:
                self._submit(errand)

    def give_up(self, errand):
        """Its caller goes, and the server hears of that."""
        errand.done = True
        for call in [call for call, other in self.open.items() if other is errand]:
            self._interrupt(call)

    def _interrupt(self, call):
        del self.open[call]
        if call.answer is None:
            self.writer.interrupt(call)

    def break_connection(self):
        """A caller retries an open call. The server may not have noticed that the first try is gone."""
        if self.open:
            call, errand = self._dice.choice(list(self.open.items()))
            if self._dice.random() < 0.6:
                self._interrupt(call)
            self._delayed.append(errand)

    def restart(self, *, batch_survives, away_seconds):
        if batch_survives:
            self.commit(answers_arrive=False)
        self._delayed += dict.fromkeys(self.open.values())
        self.open.clear()
        self.writer.clock += away_seconds
        self.writer.now += round(away_seconds * 1e6)
        self.writer.restart()


_DETAILS = {
    "finished": (pb.DispatchState, "state"),
    "run_ended": (pb.RunEnd, "end"),
    "outcome_routed": (ev.Route, "route"),
    "folded": (pb.Fold, "rule"),
    "effect_ended": (pb.EffectState, "state"),
}
