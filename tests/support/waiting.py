"""Waiting for a condition, since tests never assume how long something takes."""

import asyncio
import inspect
import time

PATIENCE = 30


def until(condition, timeout=PATIENCE):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true: {inspect.getsource(condition).strip()}"
        time.sleep(0.02)
    return value


async def eventually(condition, timeout=PATIENCE):
    """As `until`, for a condition that may have to be awaited."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"still not true: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.02)
