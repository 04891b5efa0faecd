"""Indexes over the open rows. They follow from the rows alone, so a load rebuilds them."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from .inbox import Inbox
from .rows import COMPLETED, WAITING, Dispatch, Run, Subscription, Target
from .tables import NOTHING

V = TypeVar("V")


class Index(dict[str, dict[str, V]], Generic[V]):
    """Groups of values by id. A group is there only while it has members."""

    def of(self, group: str) -> Mapping[str, V]:
        return self.get(group, NOTHING)

    def mark(self, group: str, id: str, value: V, member: bool) -> None:
        members = self.get(group)
        if member:
            if members is None:
                self[group] = {id: value}
            else:
                members[id] = value
        elif members is not None and members.pop(id, None) is not None and not members:
            del self[group]


def is_awaited(call: Subscription) -> bool:
    """Whether the caller cannot complete before one of its runs has read this outcome."""
    unread = call.route in (ev.ROUTE_UNSPECIFIED, ev.ROUTE_READY, ev.ROUTE_DEADLOCK)
    return unread and call.reply in (pb.REPLY_INLINE, pb.REPLY_JOIN)


class Live:
    def __init__(self) -> None:
        self.dispatches: dict[str, Dispatch] = {}
        self.inboxes: dict[str, Inbox] = {}
        self.by_agent: Index[Dispatch] = Index()
        self.by_root: Index[Dispatch] = Index()
        # By each dispatch and session from which they descend by spawns.
        self.descendants: Index[Dispatch] = Index()
        self.by_content: Index[Dispatch] = Index()
        # By the dispatch that they come after, report to, or were taken in by.
        self.followers: Index[Dispatch] = Index()
        self.reports: Index[Dispatch] = Index()
        self.guests: Index[Dispatch] = Index()
        self.replacing: dict[str, Dispatch] = {}
        self.parked: dict[str, Dispatch] = {}

        # Dispatches by run id; by agent; and by lease: all, those blocked in a wait, and those of the
        # others that have been lost before.
        self.runs: dict[str, Dispatch] = {}
        self.slots: Index[Dispatch] = Index()
        self.leased: Index[Dispatch] = Index()
        self.resting: Index[Dispatch] = Index()
        self.retried: Index[Dispatch] = Index()
        # Entered dispatches that have not started, by lease.
        self.entering: Index[Dispatch] = Index()

        # By caller and callee: outcomes not yet read; those of them not yet there; waits in progress.
        self.unread: Index[Subscription] = Index()
        self.missing: Index[Subscription] = Index()
        self.blocked: Index[Subscription] = Index()

        self.held: dict[str, Target] = {}
        # By run and target name.
        self.holds: Index[Target] = Index()
        self.lent: Index[Target] = Index()

    def add(self, d: Dispatch) -> None:
        self.dispatches[d.id] = d
        inbox = self.inboxes.get(d.session)
        if inbox is None:
            inbox = self.inboxes[d.session] = Inbox()
        inbox.members[d.id] = d
        self._belong(d, True)
        self.place(d)

    def _belong(self, d: Dispatch, member: bool) -> None:
        self.by_agent.mark(d.agent, d.id, d, member)
        if d.root:
            self.by_root.mark(d.root, d.id, d, member)
        for ancestor in d.lineage:
            self.descendants.mark(ancestor, d.id, d, member)
        if d.content_digest:
            self.by_content.mark(d.content_digest.hex(), d.id, d, member)

    def place(self, d: Dispatch) -> None:
        """Files an open dispatch anew after its row has changed, and drops it once it is over."""
        id, unfinished = d.id, d.state < COMPLETED
        inbox = self.inboxes[d.session]
        over = not unfinished and (d.run is None or d.run.end)
        if over and len(inbox.members) == 1:
            del self.inboxes[d.session]
        else:
            inbox.place(d, d.state == WAITING and self.is_due(d))
        if d.after or d.report_to or d.host or d.lease or d.replaces or d.parked:
            self.tie(d, unfinished)
        if unfinished:
            return
        if id in self.unread or id in self.blocked or self.lent:
            for calls in (self.unread, self.missing, self.blocked):
                calls.pop(id, None)
            if run := d.live_run:
                self._place_work(d, run)
        if over:
            del self.dispatches[id], inbox.members[id]
            self._belong(d, False)

    def tie(self, d: Dispatch, member: bool) -> None:
        """Files what ties a dispatch to others. Untie it before changing one of these fields."""
        for index, other in ((self.followers, d.after), (self.reports, d.report_to), (self.guests, d.host)):
            if other:
                index.mark(other, d.id, d, member)
        if d.lease:
            self.entering.mark(d.lease, d.id, d, member and d.run is None)
        for group, belongs in ((self.parked, d.parked), (self.replacing, d.replaces and d.run is None)):
            if member and belongs:
                group[d.id] = d
            else:
                group.pop(d.id, None)

    def is_due(self, d: Dispatch) -> bool:
        missing = self.missing.of(d.id)
        return not missing or (d.wake_on_first and len(self.unread.of(d.id)) > len(missing))

    def place_run(self, d: Dispatch, run: Run) -> None:
        """Files a run that has just started or ended."""
        live = not run.end
        if live:
            self.runs[run.id] = d
        else:
            del self.runs[run.id]
        self.inboxes[d.session].running = d if live else None
        self.slots.mark(d.agent, d.id, d, live)
        self.leased.mark(run.lease, d.id, d, live)
        if self.blocked or self.lent or self.resting or d.was_lost:
            self._place_work(d, run)

    def is_blocked(self, id: str) -> bool:
        """Whether its run is in a wait. One that has passed a hold on is, until it has that back."""
        d = self.dispatches.get(id)
        if d is None or d.finished or d.run is None or d.run.end:
            return False
        return id in self.blocked or d.run.id in self.lent

    def _place_work(self, d: Dispatch, run: Run) -> None:
        resting = self.is_blocked(d.id)
        self.resting.mark(run.lease, d.id, d, resting)
        if d.was_lost:
            self.retried.mark(run.lease, d.id, d, not (run.end or resting))

    def load_of(self, lease: str) -> int:
        """The runs that use a worker's capacity."""
        return len(self.leased.get(lease, ())) - len(self.resting.get(lease, ()))

    def place_call(self, caller: Dispatch, call: Subscription) -> None:
        if caller.finished:
            return
        awaited = is_awaited(call)
        self.unread.mark(caller.id, call.callee, call, awaited)
        self.missing.mark(caller.id, call.callee, call, awaited and not call.route)
        self.blocked.mark(caller.id, call.callee, call, call.blocking)
        if run := caller.live_run:
            self._place_work(caller, run)
        self.place(caller)

    def place_target(self, target: Target, member: bool) -> None:
        if member:
            self.held[target.name] = target
        else:
            del self.held[target.name]
        self.holds.mark(target.run, target.name, target, member)
        for lender in target.lenders:
            self.lent.mark(lender, target.name, target, member)
            if (d := self.runs.get(lender)) and d.run:
                self._place_work(d, d.run)
