"""Shapes of work other than the guarded turn. Each sets itself up, then works under `timed`."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack
from dataclasses import dataclass

import turnkeeper
from turnkeeper.v1 import admin_pb2, keeper_pb2

Connect = Callable[..., turnkeeper.Keeper]
Timed = Callable[[int], AbstractContextManager[None]]
"""Times its block, which does that many operations."""

_TURNS = 2_000
_CALLERS = 16
_AT_ONCE = 500


@dataclass(frozen=True)
class Shape:
    name: str
    size: int
    play: Callable[[Connect, int, Timed], Awaitable[None]]


async def echo(run: turnkeeper.Run) -> bytes:
    return run.data


async def each(count: int, operation: Callable[[int], Awaitable[object]], at_once: int = _AT_ONCE) -> None:
    numbers = iter(range(count))

    async def caller() -> None:
        for number in numbers:
            await operation(number)

    await asyncio.gather(*(caller() for _ in range(at_once)))


async def hot_inbox(connect: Connect, size: int, timed: Timed) -> None:
    async with connect() as keeper:
        worker = keeper.worker()
        worker.agent("hot")(echo)
        with timed(size):
            await each(size - 1, lambda _: keeper.send("hot", "x", create_agent=True))
            last = await keeper.send("hot", "x")
            async with worker:
                await keeper.wait(last.dispatch)


async def hot_agent(connect: Connect, size: int, timed: Timed) -> None:
    async with connect() as keeper:
        worker = keeper.worker(capacity=1)
        worker.agent("hot")(echo)
        with timed(size):
            await each(size - 1, lambda n: keeper.send("hot", "x", session=f"s{n}", create_agent=True))
            last = await keeper.send("hot", "x")
            async with worker:
                await keeper.wait(last.dispatch)


async def idle_agents(connect: Connect, size: int, timed: Timed) -> None:
    async with connect() as keeper:
        worker = keeper.worker()
        for number in range(size):
            worker.agent(f"a{number}")(echo)
        async with worker:
            with timed(_TURNS):
                await each(_TURNS, lambda n: keeper.ask(f"a{n % _CALLERS}", "x"), _CALLERS)


async def fan_out(connect: Connect, size: int, timed: Timed) -> None:
    async def lead(run: turnkeeper.Run) -> str:
        if not run.wake:
            await each(size, lambda n: run.spawn("child", str(n)))
        return str(len(run.outcomes))

    async with connect() as keeper:
        worker = keeper.worker()
        worker.agent("lead")(lead)
        worker.agent("child", max_live=32)(echo)
        async with worker:
            with timed(size):
                assert (await keeper.ask("lead", "go")).text == str(size)


async def one_target(connect: Connect, size: int, timed: Timed) -> None:
    async with connect() as keeper:
        worker = keeper.worker()
        for number in range(size):
            worker.agent(f"a{number}")(echo)
        async with worker:
            with timed(size):
                await each(size, lambda n: keeper.ask(f"a{n}", "x", targets=["git:/srv/repo"]), size)


async def cancel_tree(connect: Connect, size: int, timed: Timed) -> None:
    grown = asyncio.Event()
    started = 0

    async def branch(run: turnkeeper.Run) -> None:
        nonlocal started
        number = int(run.text)
        await asyncio.gather(
            *(run.spawn("tree", str(n)) for n in range(10 * number + 1, 10 * number + 11) if n < size)
        )
        if (started := started + 1) == size:
            grown.set()
        await asyncio.Event().wait()

    async with connect() as keeper:
        worker = keeper.worker()
        worker.agent("tree", max_live=size)(branch)
        async with worker:
            root = await keeper.send("tree", "0")
            await grown.wait()
            with timed(size):
                assert (await keeper.cancel(root.dispatch, tree=True, wait=True)).count == size


async def large_bodies(connect: Connect, size: int, timed: Timed) -> None:
    body = os.urandom(1024 * 1024)
    async with connect() as keeper:
        worker = keeper.worker()
        worker.agent("echo", max_live=4)(echo)
        async with worker:
            with timed(size):
                await each(size, lambda n: keeper.ask("echo", body, session=f"s{n % 4}"), 4)


async def polling_workers(connect: Connect, size: int, timed: Timed) -> None:
    """Bare Poll loops, since a thousand SDK workers in one process would measure their thousand threads."""

    async def work(keeper: turnkeeper.Keeper, number: int) -> None:
        lease = keeper_pb2.Lease(id=f"lease-{number}", agents=[keeper_pb2.Offer(agent="pool")], capacity=1)
        while True:
            for run in (await keeper.call(keeper_pb2.PollRequest(lease=lease))).orders.runs:
                await keeper.call(keeper_pb2.CompleteRequest(token=run.token))

    async with connect() as keeper:
        await keeper.policy("pool", max_live=size)
        workers = [asyncio.create_task(work(keeper, number)) for number in range(size)]
        await keeper.ask("pool", "x")
        with timed(_TURNS):
            await each(_TURNS, lambda n: keeper.ask("pool", "x", session=f"s{n % _CALLERS}"), _CALLERS)
        for worker in workers:
            worker.cancel()


async def namespaces(connect: Connect, size: int, timed: Timed) -> None:
    async with AsyncExitStack() as stack:
        operator = await stack.enter_async_context(connect())
        keepers = []
        for number in range(size):
            name = f"team-{size}-{number}"
            await operator.call(admin_pb2.CreateNamespaceRequest(name=name))
            keepers.append(keeper := await stack.enter_async_context(connect(namespace=name)))
            worker = keeper.worker()
            worker.agent("echo")(echo)
            await stack.enter_async_context(worker)
        with timed(_TURNS):
            await each(_TURNS, lambda n: keepers[n % size].ask("echo", "x"), _CALLERS)


# Each with the larger of its two sizes.
SHAPES = (
    Shape("pending in one inbox", 10_000, hot_inbox),
    Shape("pending sessions of one agent", 10_000, hot_agent),
    Shape("idle agents", 10_000, idle_agents),
    Shape("fan-out with a join", 1_000, fan_out),
    Shape("runs that want one target", 1_000, one_target),
    Shape("cancelling a live tree", 1_000, cancel_tree),
    Shape("1 MiB there and back", 200, large_bodies),
    Shape("polling workers", 1_000, polling_workers),
    Shape("namespaces", 200, namespaces),
)
