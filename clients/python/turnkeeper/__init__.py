"""The Python SDK for Turnkeeper. Start with `connect`, or `sync.connect` where there is no event loop."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnkeeper import prompts as prompts
    from turnkeeper import settings as settings
    from turnkeeper import sync as sync
    from turnkeeper._adopted import AdoptedRun
    from turnkeeper._bodies import Body
    from turnkeeper._caller import Caller
    from turnkeeper._effects import Effect
    from turnkeeper._entry import Entry
    from turnkeeper._errors import (
        BadKey,
        BadSettings,
        BadToken,
        BodyMissing,
        Busy,
        Deadlock,
        EffectMismatch,
        EffectUnknown,
        Forbidden,
        Full,
        Internal,
        Invalid,
        KeyUsed,
        NotCompleted,
        NotDone,
        NotEntered,
        NotFound,
        OverBudget,
        Overloaded,
        Refused,
        RequestReused,
        Retry,
        SessionClosed,
        StaleToken,
        Stopped,
        TargetHeld,
        TargetNotHeld,
        TooLarge,
        TurnkeeperError,
        Unanswered,
        Unavailable,
        UnknownAgent,
        WrongState,
    )
    from turnkeeper._keeper import Keeper, connect
    from turnkeeper._lease import lease_clock
    from turnkeeper._results import EffectRecord, History, Message, Outcome, Provenance, Receipt
    from turnkeeper._run import Run
    from turnkeeper._worker import Worker

__all__ = [
    "AdoptedRun",
    "BadKey",
    "BadSettings",
    "BadToken",
    "Body",
    "BodyMissing",
    "Busy",
    "Caller",
    "Deadlock",
    "Effect",
    "EffectMismatch",
    "EffectRecord",
    "EffectUnknown",
    "Entry",
    "Forbidden",
    "Full",
    "History",
    "Internal",
    "Invalid",
    "Keeper",
    "KeyUsed",
    "Message",
    "NotCompleted",
    "NotDone",
    "NotEntered",
    "NotFound",
    "Outcome",
    "OverBudget",
    "Overloaded",
    "Provenance",
    "Receipt",
    "Refused",
    "RequestReused",
    "Retry",
    "Run",
    "SessionClosed",
    "StaleToken",
    "Stopped",
    "TargetHeld",
    "TargetNotHeld",
    "TooLarge",
    "TurnkeeperError",
    "Unanswered",
    "Unavailable",
    "UnknownAgent",
    "Worker",
    "WrongState",
    "connect",
    "lease_clock",
]

# Names load on first use, so that a command, or a program that wants only `turnkeeper.v1`, pays for no more.
_MODULES = ("_errors", "_bodies", "_results", "_keeper", "_effects", "_run", "_lease", "_worker", "_entry")

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in ("prompts", "settings", "sync"):
            return import_module(f"turnkeeper.{name}")
        for module in _MODULES if name in __all__ else ():
            if found := getattr(import_module(f"turnkeeper.{module}"), name, None):
                globals()[name] = found
                return found
        raise AttributeError(f"module 'turnkeeper' has no attribute {name!r}")

    def __dir__():
        return __all__
