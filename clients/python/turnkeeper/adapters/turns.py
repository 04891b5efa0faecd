"""A turn that a runtime schedules itself: one hook opens it, and another ends it."""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import turnkeeper
from turnkeeper.v1 import keeper_pb2, types_pb2

if TYPE_CHECKING:
    from turnkeeper import Caller, Entry, Keeper, Message, Run

# Long enough for a server's restart, and shorter than a runtime waits for a hook.
PATIENCE_SECONDS = 20.0
SUBAGENTS_AT_ONCE = 16

_BODY_BYTES = 1 << 20


def connect(**options: Any) -> Keeper:
    # A runtime that was started under `turnkeeper run` must not make all of its calls as that one run.
    return turnkeeper.connect(token="", patience=PATIENCE_SECONDS, **options)


def clipped(text: str) -> str:
    """The runtime keeps the transcript, so the log's copy of a long prompt or answer may be cut short."""
    return text.encode(errors="replace")[:_BODY_BYTES].decode(errors="ignore")


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def explained(error: BaseException) -> str:
    """Why something may not go on, for a person or a model."""
    if isinstance(error, turnkeeper.Unavailable):
        return f"Turnkeeper is unavailable, so this did not run. {error}"
    if isinstance(error, turnkeeper.Refused):
        return f"Turnkeeper refused this ({error.reason}): {error}"
    if isinstance(error, turnkeeper.Stopped):
        return f"Turnkeeper has stopped this run. {error}"
    if isinstance(error, turnkeeper.TurnkeeperError):
        return f"Turnkeeper: {error}"
    return f"The Turnkeeper adapter failed, so this did not run. {type(error).__name__}: {error}"


async def report(run: Run, doing: str) -> None:
    """Show progress. This raises unless the run is still live, so it also guards what comes next."""
    if run.stopped:
        raise turnkeeper.Stopped(run.stop_reason)
    await run.progress(doing)


class Turn:
    def __init__(self, entry: Entry, run: Run) -> None:
        self.run = run
        self._entry = entry
        self._ending: asyncio.Task[None] | None = None

    @classmethod
    async def take(cls, caller: Caller, agent: str, prompt: str, **options: Any) -> Turn:
        entry = caller.enter(agent, clipped(prompt), interrupt=False, **options)
        return cls(entry, await entry.__aenter__())

    @property
    def over(self) -> bool:
        return self._ending is not None

    async def drop_child_results(self) -> None:
        """The runtime hands a subagent's result to its parent itself, so the inbox's copy has been read."""
        with suppress(turnkeeper.TurnkeeperError):
            if results := [m for m in await self.run.steers() if m.provenance.kind == "child_result"]:
                await self.run.acknowledge(*results)

    async def end(self, result: str = "", *, failed: bool = False, answers: Message | None = None) -> None:
        """Only the first call counts. The result outlives a cancelled caller, and an outage."""
        self._ending = self._ending or asyncio.create_task(self._end(clipped(result), failed, answers))
        await asyncio.wait([self._ending], timeout=PATIENCE_SECONDS)

    async def _end(self, result: str, failed: bool, answers: Message | None) -> None:
        if not self.run.stopped:
            if answers:
                with suppress(turnkeeper.TurnkeeperError):
                    await self.run.answer(answers, result, failed=failed)
            with suppress(turnkeeper.TurnkeeperError):
                await (self.run.fail(result) if failed else self.run.complete(result))
        with suppress(turnkeeper.TurnkeeperError):
            await self._entry.__aexit__(None, None, None)


class Pools:
    """Agents that stand for many executions at once, such as all of an agent's subagents."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._declared: set[str] = set()

    async def declare(self, agent: str, max_live: int = SUBAGENTS_AT_ONCE) -> str:
        """As a worker's policy, which an operator's beats. The lease never polls, so it gets no run."""
        if agent not in self._declared:
            offer = keeper_pb2.Offer(agent=agent, policy=types_pb2.Policy(max_live=max_live))
            lease = keeper_pb2.Lease(id=os.urandom(16).hex(), agents=[offer])
            await self._keeper.call(keeper_pb2.RenewRequest(lease=lease))
            await self._keeper.call(keeper_pb2.RenewRequest(lease=lease, release=True))
            self._declared.add(agent)
        return agent


def as_child(*work: object) -> dict[str, Any]:
    """Options of `enter` for a subagent. The key folds equal launches while the first is unfinished."""
    return {"child": True, "if_busy": "refuse", "key": f"spawn-{fingerprint(*work)}", "key_ttl_seconds": 0}
