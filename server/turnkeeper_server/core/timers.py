"""The one heap of deadlines, on the monotonic clock. Timers are volatile: a load sets them again."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

Action = Callable[[], object]


@dataclass(slots=True, eq=False)
class Timer:
    action: Action | None


@dataclass(slots=True)
class Timers:
    _heap: list[tuple[float, int, Timer]] = field(default_factory=list)
    _made: int = 0
    _cancelled: int = 0

    def at(self, deadline: float, action: Action) -> Timer:
        self._made += 1
        heapq.heappush(self._heap, (deadline, self._made, timer := Timer(action)))
        return timer

    def cancel(self, timer: Timer | None) -> None:
        if timer is None or timer.action is None:
            return
        timer.action = None
        self._cancelled += 1
        if self._cancelled > 64 and 2 * self._cancelled > len(self._heap):
            self._heap = [entry for entry in self._heap if entry[2].action]
            heapq.heapify(self._heap)
            self._cancelled = 0

    def next_deadline(self) -> float | None:
        while self._heap and self._heap[0][2].action is None:
            heapq.heappop(self._heap)
            self._cancelled -= 1
        return self._heap[0][0] if self._heap else None

    def take_due(self, clock: float) -> Action | None:
        """The next action whose time has come."""
        deadline = self.next_deadline()
        if deadline is None or deadline > clock:
            return None
        timer = heapq.heappop(self._heap)[2]
        action, timer.action = timer.action, None
        return action
