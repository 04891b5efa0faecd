"""Trace ids. They are logged, so that a trace is a pure function of events."""

import re

from ..events import kinds as ev
from . import ids
from .rows import Dispatch
from .state import State

_HOUR = 3_600_000_000
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")


def new_id(state: State) -> str:
    return f"{state.tokens.tag}{state.next_serial():016x}"


def is_old(state: State, d: Dispatch) -> bool:
    """A chain that outlives an hour goes on in a new trace."""
    return state.now - (d.trace_started_at or d.stored_at) > _HOUR


def span_id(id: str) -> str:
    """The span of a dispatch or a run."""
    return f"{ids.serial_of(id):016x}"


def traceparent(d: Dispatch, run: str) -> str:
    return f"00-{d.trace_id}-{span_id(run)}-01"


def place(state: State, admitted: ev.Admitted, cause: Dispatch | None, given: str) -> None:
    """Puts a new dispatch in its cause's trace, or else in its caller's."""
    context = _TRACEPARENT.match(given) if given else None
    if cause is None:
        admitted.trace_id = context[1] if context else new_id(state)
    elif is_old(state, cause):
        admitted.trace_id = new_id(state)
    else:
        admitted.trace_id = cause.trace_id
        admitted.trace_started_at = cause.trace_started_at or cause.stored_at
    if context and context[1] == admitted.trace_id:
        admitted.parent_span = context[2]
