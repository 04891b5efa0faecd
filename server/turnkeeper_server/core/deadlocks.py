"""Waits that could not end even if every unblocked run finished.

The question is put as a graph of goals. A goal is reached when all of its needs are, except that a
slot needs only enough of its holders to end. Whatever cannot be reached that way is stuck.
"""

from collections import deque
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import claims, ids, outcomes, targets
from .refusals import Refusal, listed, quoted
from .rows import CANCELLED, WAITING, Dispatch, Subscription
from .state import State

# A dispatch finishes, its next run starts, its live run ends, its message is read; an agent has a slot free.
FINISH, START, END, READ, SLOT = "finish", "start", "end", "read", "slot"
Goal = tuple[str, str]

_NAMED = 8
_SWEEP_SECONDS = 1.0
_WAITS_SWEPT_PER_SECOND = 2_000


class _Cycle(NamedTuple):
    members: list[Dispatch]
    # What they cannot start without, in words.
    claims: list[str]


def _goal(callee: str, for_receipt: bool) -> Goal:
    return (READ if for_receipt else FINISH, callee)


def _held_up(caller: str, blocking: bool) -> set[Goal]:
    return {(FINISH, caller), (END, caller)} if blocking else {(FINISH, caller)}


class _Graph:
    def __init__(
        self,
        state: State,
        roots: Iterable[Goal],
        wait: tuple[Dispatch, Dispatch, ev.Subscribed] | None = None,
    ):
        """`wait` is a call that is not made yet: its caller, its callee and its terms."""
        self._state, self._wait = state, wait
        # With the new wait, these goals would need the root. If the root needs them, it is stuck.
        self.closing: set[Goal] = set()
        if wait:
            self.closing = _held_up(wait[0].id, wait[2].blocking)
        self.needs: dict[Goal, list[Goal]] = {}
        # By a dispatch and a goal that it needs in order to start: the claim that this is about.
        self._claims: dict[tuple[str, Goal], str] = {}
        frontier = list(roots)
        while frontier:
            goal = frontier.pop()
            if goal not in self.needs:
                self.needs[goal] = [goal] if goal in self.closing else self._needs(goal)
                frontier += self.needs[goal]
        self.stuck = self._unreachable()

    def dispatch(self, id: str) -> Dispatch | None:
        if self._wait and id == self._wait[1].id:
            return self._wait[1]
        return self._state.live.dispatches.get(id)

    def _needs(self, goal: Goal) -> list[Goal]:
        kind, id = goal
        live = self._state.live
        if kind == SLOT:
            holders = live.slots.of(id)
            blocked = [
                holder for holder in holders if live.is_blocked(holder) or (END, holder) in self.closing
            ]
            return [(END, holder) for holder in blocked] if len(blocked) >= self._max_live(id) else []
        d = self.dispatch(id)
        if d is None or d.finished:
            return []
        if kind == END:
            return [
                _goal(call.callee, call.for_receipt) for call in live.blocked.of(id).values()
            ] + self._borrowers(d)
        if kind == READ:
            return self._needs_to_be_read(d)
        if kind == START:
            return self._needs_to_start(d)
        if reader := d.host or d.report_to:
            return [(FINISH, reader)]
        joined = [(FINISH, callee) for callee in live.missing.of(id)]
        if d.live_run:
            return [(END, id), *joined]
        return joined if d.lease and d.state == WAITING else [(START, id), *joined]

    def _max_live(self, agent: str) -> int:
        return self._state.policies[agent].max_live

    def _borrowers(self, d: Dispatch) -> list[Goal]:
        """No wait returns before the runs to which a hold has passed have ended."""
        assert d.run
        live = self._state.live
        chains = ((*hold.lenders, hold.run) for hold in live.lent.of(d.run.id).values())
        runs = (run for chain in chains for run in chain[chain.index(d.run.id) + 1 :])
        return [(END, ids.dispatch_of(run)) for run in runs if run in live.runs]

    def _needs_to_be_read(self, d: Dispatch) -> list[Goal]:
        if d.consumed_at:
            return []
        if d.report_to:
            return [(FINISH, d.report_to)]
        reading = d.offered_to or (d.run.id if d.run and d.live_run else "")
        return [(END, ids.dispatch_of(reading)) if reading else (START, d.id)]

    def _needs_to_start(self, d: Dispatch) -> list[Goal]:
        live = self._state.live
        needs: list[Goal] = []
        for block in claims.blockers(self._state, d):
            if block.kind == pb.BLOCKER_KIND_SESSION:
                needs += [self._claim(d, (END, other), f"session {d.session}") for other in block.others]
            elif block.kind == pb.BLOCKER_KIND_AFTER:
                needs.append((FINISH, d.after))
            elif block.kind == pb.BLOCKER_KIND_SLOT:
                slot = f"a slot of {quoted(d.agent)} (`max_live` is {self._max_live(d.agent)})"
                needs.append(self._claim(d, (SLOT, d.agent), slot))
            elif block.kind == pb.BLOCKER_KIND_EARLIER:
                for other in map(live.dispatches.__getitem__, block.others):
                    same_lane = other.lane == d.lane and not (d.lease or other.lease or d.state == WAITING)
                    needs.append((FINISH if same_lane else START, other.id))
            elif block.kind == pb.BLOCKER_KIND_TARGET:
                hold = live.held[block.target]
                lending = () if targets.stays_open(self._state, hold) else self._runs_waiting_for(d)
                for run in (hold.run, *reversed(hold.lenders)):
                    if run in lending:
                        break
                    if run in live.runs:
                        target = f"the target {quoted(block.target)}"
                        needs.append(self._claim(d, (END, ids.dispatch_of(run)), target))
        return needs

    def _claim(self, d: Dispatch, need: Goal, words: str) -> Goal:
        self._claims[d.id, need] = words
        return need

    def _runs_waiting_for(self, d: Dispatch) -> set[str]:
        runs = targets.runs_waiting_for(self._state, d)
        if self._wait:
            caller, callee, terms = self._wait
            if not terms.for_receipt and (d is callee or callee.id in targets.waiting_for(self._state, d)):
                runs |= targets.runs_waiting_for(self._state, caller)
                if terms.blocking and caller.run:
                    runs.add(caller.run.id)
        return runs

    def _unreachable(self) -> set[Goal]:
        needed_by: dict[Goal, list[Goal]] = {}
        lacking: dict[Goal, int] = {}
        for goal, needs in self.needs.items():
            lacking[goal] = len(needs) - (self._max_live(goal[1]) - 1 if needs and goal[0] == SLOT else 0)
            for need in needs:
                needed_by.setdefault(need, []).append(goal)
        reached = [goal for goal, count in lacking.items() if not count]
        for goal in reached:
            for other in needed_by.get(goal, ()):
                lacking[other] -= 1
                if lacking[other] == 0:
                    reached.append(other)
        return self.needs.keys() - reached

    def cycle(self, root: Goal, ends: set[Goal]) -> _Cycle | None:
        """The shortest stuck path from `root` to one of `ends`."""
        came_from: dict[Goal, Goal | None] = {root: None}
        frontier = deque([root] if root in self.stuck else [])
        while frontier:
            goal = frontier.popleft()
            if goal in ends:
                path = [goal]
                while earlier := came_from[path[-1]]:
                    path.append(earlier)
                path.reverse()
                members = map(self.dispatch, dict.fromkeys(id for kind, id in path if kind != SLOT))
                needed = (self._claims.get((id, need)) for (_, id), need in pairwise(path))
                return _Cycle(list(filter(None, members)), list(dict.fromkeys(filter(None, needed))))
            for need in self.needs[goal]:
                if need in self.stuck and need not in came_from:
                    came_from[need] = goal
                    frontier.append(need)
        return None


def _told(cycle: _Cycle) -> str:
    ring = [cycle.members[-1], *cycle.members]
    names = [f"{quoted(d.agent)} ({'this call' if d.id == ids.UNBORN else d.id})" for d in ring]
    if len(names) > _NAMED:
        names[_NAMED - 2 : -1] = ["…"]
    lacking = f" Work in it cannot start without {listed(cycle.claims)}." if cycle.claims else ""
    return (
        f"This wait could never end: {' waits for '.join(names)}.{lacking} Do not wait here: complete with "
        "what you have, or have the outcome come back by `join` or `inbox`."
    )


def refusal(state: State, caller: Dispatch, callee: Dispatch, terms: ev.Subscribed) -> Refusal | None:
    """The refusal for a new wait that would close a cycle."""
    goal = _goal(callee.id, terms.for_receipt)
    graph = _Graph(state, [goal], (caller, callee, terms))
    cycle = graph.cycle(goal, graph.closing)
    if cycle is None:
        return None
    members = [d.id for d in cycle.members if d.id != ids.UNBORN]
    return Refusal(pb.REASON_DEADLOCK, _told(cycle), cycle=" ".join(members[-_NAMED:]), dispatch=members[0])


def watch(state: State) -> None:
    """A cycle can also be closed by a grant or a change of policy, so waits are swept while there are any."""
    if state.deadlock_timer is None and (state.live.missing or state.live.blocked):
        waits = sum(map(len, state.live.missing.values()))
        pause = max(_SWEEP_SECONDS, waits / _WAITS_SWEPT_PER_SECOND)
        state.deadlock_timer = state.after(pause, partial(_sweep, state))


def _sweep(state: State) -> None:
    live = state.live
    waits = [
        (call, (FINISH, call.callee), False) for calls in live.missing.values() for call in calls.values()
    ]
    for calls in live.blocked.values():
        waits += [(call, _goal(call.callee, call.for_receipt), True) for call in calls.values()]
    graph = _Graph(state, [goal for _, goal, _ in waits])
    state.deadlock_timer = None
    for call, goal, blocking in sorted(waits, key=lambda wait: -wait[0].position) if graph.stuck else ():
        if cycle := graph.cycle(goal, _held_up(call.caller, blocking)):
            if goal[0] == READ:
                _interrupt(state, call)
            else:
                _fail(state, call, _told(cycle))
            state.deadlock_timer = state.after(0, partial(_sweep, state))
            return
    watch(state)


def _interrupt(state: State, call: Subscription) -> None:
    """A wait for a receipt fails alone: it is refused as it tries to go on, and the outcome still comes."""
    subscribed = call.terms()
    subscribed.blocking = subscribed.for_receipt = False
    state.emit(subscribed)
    state.stir(call.callee)


def _fail(state: State, call: Subscription, reason: str) -> None:
    state.emit(
        ev.OutcomeRouted(dispatch=call.caller, callee=call.callee, route=ev.ROUTE_DEADLOCK, reason=reason)
    )
    callee = state.live.dispatches[call.callee]
    # Work that was sent with no reply asked for is wanted with or without this wait.
    if (
        call.owned
        and callee.run is None
        and not callee.host
        and (call.reply != pb.REPLY_NONE or callee.lease)
    ):
        outcomes.finish(state, callee, CANCELLED, reason)
