"""Ids, which are event serials in hex and so sort by age."""

import re

_DISPATCH_LENGTH = 15
_DISPATCH = re.compile(r"d_[0-9a-f]{13}")
_SESSION = re.compile(r"s_[0-9a-f]{13}")

# Stands for a dispatch or session that a call would make. It sorts after every real id.
UNBORN = "~"

# Joins names into one key. No name holds a control character.
SEPARATOR = "\x1f"


def dispatch_id(serial: int) -> str:
    return f"d_{serial:013x}"


def session_id(serial: int) -> str:
    return f"s_{serial:013x}"


def run_id(dispatch: str, serial: int) -> str:
    """The suffix comes from the serial, not from a count, so a restored backup cannot repeat it."""
    return f"{dispatch}.{serial - int(dispatch[2:], 16):x}"


def serial_of(id: str) -> int:
    """The serial of the event that made a session, dispatch or run."""
    made, _, offset = id.partition(".")
    return int(made[2:], 16) + int(offset or "0", 16)


def dispatch_of(id: str) -> str:
    """The dispatch to which a run, an effect or a subscription belongs."""
    return id[:_DISPATCH_LENGTH]


def is_dispatch(text: str) -> bool:
    return _DISPATCH.fullmatch(text) is not None


def is_session(text: str) -> bool:
    return _SESSION.fullmatch(text) is not None
