"""Judges the six promises from events, requests and answers. It imports nothing of the server's."""

from collections import defaultdict

from .ledger import Broken, Ledger
from .log_is_truth import LogIsTruth
from .no_blind_repeat import NoBlindRepeat
from .nothing_lost import NothingLost
from .one_live_run import OneLiveRun
from .origin_survives import OriginSurvives
from .stale_runs import StaleRunsChangeNothing
from .true_reasons import TrueReasons

__all__ = ["Broken", "Checker"]

_JUDGES = (
    LogIsTruth,
    OneLiveRun,
    StaleRunsChangeNothing,
    NoBlindRepeat,
    OriginSurvives,
    NothingLost,
    TrueReasons,
)


class Checker:
    """A judge's `on_KIND` sees each thing of that kind just before the ledger takes it in.

    Besides the writer's kinds there are `event` for every event, `committed`, and one for each
    `message`, `receipt`, `outcome` and `grant` anywhere in an answer.
    """

    def __init__(self):
        self.ledger = Ledger()
        self._hooks = defaultdict(list)
        for reader in (*(judge(self.ledger) for judge in _JUDGES), self.ledger):
            for name in dir(reader):
                if name.startswith("on_"):
                    self._hooks[name[3:]].append(getattr(reader, name))

    def check(self, history):
        for kind, thing in history:
            if isinstance(thing, tuple):
                event, body = thing
                self._tell("event", event, body)
                self._tell(kind, event, getattr(event, kind))
            else:
                self._tell(kind, thing)
                if kind == "answered":
                    self._read(thing, thing.answer)
        self._tell("committed")

    def _tell(self, kind, *things):
        for hook in self._hooks[kind]:
            hook(*things)

    def _read(self, call, message):
        if kind := _PARTS.get(message.DESCRIPTOR.name):
            self._tell(kind, call, message)
        for field, value in message.ListFields():
            if field.name in _HOLD_PARTS and field.message_type:
                for part in [value] if hasattr(value, "DESCRIPTOR") else value:
                    self._read(call, part)


_PARTS = {"Message": "message", "Receipt": "receipt", "Outcome": "outcome", "Run": "grant"}
_HOLD_PARTS = {
    *("orders", "runs", "run", "steers", "message", "receipt", "dispatch"),
    *("outcome", "outcomes", "reports", "history", "calls"),
}
