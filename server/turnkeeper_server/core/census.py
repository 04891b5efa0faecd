"""Counting what is open."""

from turnkeeper.v1 import forensics_pb2

from . import views
from .rows import PENDING, WAITING
from .state import State, Ticket


def statistics(state: State, ticket: Ticket, request: object) -> forensics_pb2.GetStatisticsResponse:
    live = state.live
    pending = [d.stored_at for d in live.dispatches.values() if d.state == PENDING]
    return forensics_pb2.GetStatisticsResponse(
        head=state.position,
        live_runs=len(live.runs),
        pending=len(pending),
        waiting=sum(d.state == WAITING for d in live.dispatches.values()),
        oldest_pending_at=min(pending, default=0),
        parked=len(live.parked),
        silent_runs=sum(views.is_silent(state, d) for d in live.runs.values()),
    )
