"""A writer's rest, until something arrives or a deadline comes."""

import asyncio
import time


class Rest:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._woken: asyncio.Future[None] | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = 0.0

    def until(self, deadline: float | None) -> asyncio.Future[None]:
        """May end sooner: an alarm that is set for earlier will do, as one for each batch would be felt."""
        if deadline is not None and not (self._alarm and self._alarm_at <= deadline):
            self.cancel_alarm()
            self._alarm_at = deadline
            self._alarm = self._loop.call_later(max(0.001, deadline - time.monotonic()), self._ring)
        self._woken = self._loop.create_future()
        return self._woken

    def wake(self) -> None:
        if self._woken is not None:
            self._woken.set_result(None)
            self._woken = None

    def cancel_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None

    def _ring(self) -> None:
        self._alarm = None
        self.wake()
