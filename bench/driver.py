"""The closed loop. It needs only the standard library, because it also runs in the peers' environments."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """The latency of every operation, and the time that all of them took together, in seconds."""

    latencies: list[float]
    elapsed: float

    @property
    def per_second(self) -> float:
        return len(self.latencies) / self.elapsed

    def percentile_ms(self, percent: float) -> float:
        rank = math.ceil(len(self.latencies) * percent / 100)
        return sorted(self.latencies)[rank - 1] * 1000


async def drive(operation: Callable[[int], Awaitable[object]], callers: int, seconds: float) -> Timing:
    """Have each caller await `operation(its number)` once, and again until `seconds` have passed.

    Operations that are under way at the end finish and count. So the slowest are not left out of the
    percentiles, and whatever was spent during this call was spent on the operations that it returns.
    """
    latencies: list[float] = []
    start = time.perf_counter()

    async def call(caller: int) -> None:
        while True:
            before = time.perf_counter()
            await operation(caller)
            after = time.perf_counter()
            latencies.append(after - before)
            if after - start >= seconds:
                return

    async with asyncio.TaskGroup() as group:
        for caller in range(callers):
            group.create_task(call(caller))
    return Timing(latencies, time.perf_counter() - start)
