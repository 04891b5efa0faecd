"""One worker process: `python -m faults.worker HISTORY RESOURCE_PORT SUPERVISOR_PID`.

It writes down each call and answer, with times from the machine's monotonic clock. Its holders use the bare
RPCs, and go on when their lease is long gone: the SDK would stop them, and then nothing stale would be tried.
"""

import asyncio
import contextlib
import json
import os
import random
import sys
import time
import uuid
from collections.abc import Iterator
from typing import Any

import turnkeeper
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from .resource import ask

TERM_SECONDS = 2.0
_TARGETS = 2
_HOLDERS = 2
_PAUSE_SECONDS = 0.2
_NAMESPACE = os.environ.get("TURNKEEPER_NAMESPACE", "")


class History:
    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def write(self, kind: str, **facts: object) -> None:
        # One write, so that a kill leaves whole lines.
        entry = {"kind": kind, "namespace": _NAMESPACE, "returned": time.monotonic_ns(), **facts}
        os.write(self._file, json.dumps(entry).encode() + b"\n")


class Hold:
    """One turn on a target: add one to its counter, in two steps."""

    def __init__(self, keeper: turnkeeper.Keeper, history: History, resource: int) -> None:
        self._keeper, self._history, self._resource = keeper, history, resource
        self._target = f"{_NAMESPACE}:{random.randrange(_TARGETS)}"
        self._lease = api.Lease(id=uuid.uuid4().hex, term_seconds=TERM_SECONDS)
        self._run = pb.Run()

    def _write(self, kind: str, called: int, **facts: object) -> None:
        self._history.write(kind, target=self._target, run=self._run.id, called=called, **facts)

    async def take_turn(self, agent: str, other_way: turnkeeper.Keeper) -> None:
        called, work = time.monotonic_ns(), pb.Work(agent=agent, targets=[self._target], fork=True)
        with self._renewing():
            self._run = run = (await self._keeper.call(api.EnterRequest(work=work, lease=self._lease))).run
            if not run.id:
                return
            fence = run.holds[0].fence
            self._write("take", called, fence=fence, dispatch=run.message.dispatch)
            value = await ask(self._resource, "read", self._target, fence)
            await self._use_token(other_way, api.CheckRequest(token=run.token, target=self._target))
            if not (stalls := random.random() < 0.06):
                await self._finish(fence, value)
        if stalls:
            # As after a long collection of garbage, or on a laptop that slept.
            await asyncio.sleep(TERM_SECONDS * random.uniform(1, 2))
            await self._finish(fence, value)
        await self._use_token(other_way, api.CheckRequest(token=run.token, target=self._target))

    async def _finish(self, fence: int, value: int) -> None:
        token = self._run.token
        if random.random() < 0.05:
            self._write("stopping", called := time.monotonic_ns())
            await self._keeper.call(api.CancelRequest(id=self._run.id))
            self._write("stop", called)
        intent = api.BeginEffectRequest(token=token, key="add", target=self._target)
        begun = await self._use_token(self._keeper, intent)
        # Also when it was refused: a check and a write are two steps, and only the fence covers the gap.
        await ask(self._resource, "write", self._target, fence, value + 1)
        done = [api.EffectReport(effect=begun.effect, state=pb.EFFECT_STATE_SUCCEEDED)] if begun else []
        self._write("completing", called := time.monotonic_ns())
        if not (await self._keeper.call(api.CompleteRequest(token=token, effects=done))).late:
            self._write("complete", called)

    async def _use_token(self, keeper: turnkeeper.Keeper, request: Any) -> Any:
        called = time.monotonic_ns()
        try:
            answer = await keeper.call(request)
        except turnkeeper.StaleToken:
            return self._write("refused", called)
        self._write("accepted", called)
        return answer

    @contextlib.contextmanager
    def _renewing(self) -> Iterator[None]:
        async def renew() -> None:
            while True:
                await asyncio.sleep(TERM_SECONDS / 4)
                called, runs = time.monotonic_ns(), [self._run.id] if self._run.id else []
                answer = await self._keeper.call(api.RenewRequest(lease=self._lease, runs=runs))
                if runs:
                    self._write("refused" if answer.orders.stops else "renewed", called)

        task = asyncio.create_task(renew())
        try:
            yield
        finally:
            task.cancel()


async def hold_targets(keeper: turnkeeper.Keeper, history: History, resource: int) -> None:
    await keeper.policy("holder", max_live=1_000, effect_timeout_seconds=TERM_SECONDS)
    addresses = os.environ["TURNKEEPER_ADDRESS"].split(",")
    # So that a token is also shown to a server other than the one that gave it out.
    async with turnkeeper.connect(",".join(reversed(addresses)), connect_timeout=3_600) as other_way:
        while True:
            await Hold(keeper, history, resource).take_turn("holder", other_way)
            await asyncio.sleep(_PAUSE_SECONDS * random.random())


async def order_payments(keeper: turnkeeper.Keeper, history: History) -> None:
    while True:
        key = uuid.uuid4().hex
        for _ in range(random.choice((1, 1, 2))):
            receipt = await keeper.send("cashier", "Pay.", key=key, create_agent=True)
            history.write("sent", key=key, dispatch=receipt.dispatch)
        if outcome := (await keeper.wait(receipt.dispatch, timeout=1)).outcome:
            history.write("answered", key=key, dispatch=receipt.dispatch, result=outcome.text)
        await asyncio.sleep(_PAUSE_SECONDS * random.random())


async def pay(keeper: turnkeeper.Keeper, resource: int) -> None:
    worker = keeper.worker(lease_seconds=TERM_SECONDS)

    @worker.agent(
        "cashier", max_live=8, attempts=1_000, backoff_seconds=0, effect_timeout_seconds=TERM_SECONDS
    )
    async def cashier(run: turnkeeper.Run) -> str:
        async def transfer() -> None:
            await ask(resource, "pay", run.key)
            await asyncio.sleep(0.05)

        try:
            await run.effect("pay", transfer)
        except turnkeeper.EffectUnknown:
            return "unknown"
        await asyncio.sleep(0.05)
        return "paid"

    async with worker:
        await asyncio.Future()


async def main(history: History, resource: int, supervisor: int) -> None:
    async with turnkeeper.connect(connect_timeout=3_600) as keeper, asyncio.TaskGroup() as group:
        group.create_task(pay(keeper, resource))
        group.create_task(order_payments(keeper, history))
        for _ in range(_HOLDERS):
            group.create_task(hold_targets(keeper, history, resource))
        while os.getppid() == supervisor:
            await asyncio.sleep(1)
        os._exit(1)


if __name__ == "__main__":
    asyncio.run(main(History(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
