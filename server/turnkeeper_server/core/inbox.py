"""The order within one session: which dispatch goes next."""

from bisect import bisect_left

from msgspec import Struct

from .rows import PENDING, RUNNING, WAITING, Dispatch


def mark(ordered: list[str], id: str, member: bool) -> None:
    """Makes `id` a member of a sorted list, or not."""
    if not ordered or ordered[-1] < id:
        if member:
            ordered.append(id)
    elif ordered[at := bisect_left(ordered, id)] != id:
        if member:
            ordered.insert(at, id)
    elif not member:
        del ordered[at]


def is_steerable(d: Dispatch) -> bool:
    """Work with needs of its own cannot be done inside another's run."""
    return not (d.parked or d.after or d.report_to or d.targets or d.expect or d.lease or d.offered_to)


class Inbox(Struct, gc=False):
    """An index over a session's open dispatches. Each list holds ids, oldest first."""

    members: dict[str, Dispatch] = {}
    running: Dispatch | None = None
    pending: list[str] = []
    # One lane for each sender. Only a lane's first may start, so a waiting one holds back the rest.
    lanes: dict[str, list[str]] = {}
    heads: list[str] = []
    entered: list[str] = []
    # Waiting dispatches that a steer could wake, and those of them whose outcomes are there.
    waiting: list[str] = []
    due: list[str] = []
    steers: list[str] = []
    offered: list[str] = []

    def place(self, d: Dispatch, due: bool) -> None:
        """Files a dispatch by what its row says now."""
        id, state = d.id, d.state
        pending = state == PENDING
        in_line = pending and not (d.parked or d.after or d.report_to)
        mark(self.pending, id, pending)
        if d.lease:
            mark(self.entered, id, in_line)
            return
        asleep = state == WAITING and not d.parked
        self._place_in_lane(d, in_line or asleep or (state == RUNNING and not d.host))
        if asleep or self.waiting:
            mark(self.waiting, id, asleep)
            mark(self.due, id, asleep and due)
        if d.steer or d.offered_to or self.steers or self.offered:
            mark(self.steers, id, pending and d.steer and is_steerable(d))
            mark(self.offered, id, pending and bool(d.offered_to))

    def _place_in_lane(self, d: Dispatch, member: bool) -> None:
        lane = self.lanes.get(d.lane)
        if lane is None:
            lane = self.lanes[d.lane] = []
        elif self.heads:
            mark(self.heads, lane[0], False)
        mark(lane, d.id, member)
        if not lane:
            del self.lanes[d.lane]
        elif self.members[lane[0]].state == PENDING:
            mark(self.heads, lane[0], True)

    def first(self, served: bool) -> str | None:
        """The dispatch whose turn is next. Messages that no worker serves never block an Enter."""
        if not (self.entered or self.waiting):
            return self.heads[0] if self.heads else None
        if self.entered and not served:
            return self.entered[0]
        woken = self.waiting if self.steers else self.due
        return min(self.heads[:1] + self.entered[:1] + woken[:1], default=None)
