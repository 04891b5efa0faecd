"""OpenClaw's runs that have their turn, and where its sessions are in Turnkeeper."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from turnkeeper.adapters.openclaw.provenance import agent_of
from turnkeeper.adapters.turns import PATIENCE_SECONDS

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from turnkeeper import Keeper, Message
    from turnkeeper.adapters.turns import Turn

# What the plugin passes on of one hook.
Event = dict[str, Any]
Value = TypeVar("Value")

RUN_LABEL = "openclaw.run"
_REMEMBERED = 10_000


@dataclass(eq=False)
class Execution:
    turn: Turn
    session_key: str
    # The message in the inbox that OpenClaw started this run to deliver, and those that come along.
    carries: Message | None = None
    also_reads: list[Message] = field(default_factory=list)
    # OpenClaw does not wait for the hook after a tool call, so the run's end could overtake it.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Executions:
    def __init__(self, keeper: Keeper, on_stop: Callable[[str], None]) -> None:
        self.by_run: dict[str, Execution] = {}
        self._keeper, self._on_stop = keeper, on_stop
        # A child session has no name, so these hold its agent and id by OpenClaw's key, and the reverse.
        self._children: dict[str, tuple[str, str]] = {}
        self._child_keys: dict[str, str] = {}

    def add(self, run_id: str, turn: Turn, session_key: str) -> Execution:
        self.by_run[run_id] = execution = Execution(turn, session_key)
        turn.run.on_stop(lambda: self._on_stop(run_id))
        return execution

    def add_child(self, run_id: str, turn: Turn, session_key: str) -> None:
        remember(self._children, session_key, (turn.run.agent, turn.run.session))
        remember(self._child_keys, turn.run.session, session_key)
        self.add(run_id, turn, session_key)

    def place(self, session_key: str, agent: str = "") -> tuple[str, str]:
        """The agent and the session to enter."""
        agent = agent or agent_of(session_key)
        own = f"{agent}/subagent" if ":subagent:" in session_key else agent
        return self._children.get(session_key) or (own, session_key)

    async def session_key(self, session: str) -> str:
        if session and session not in self._child_keys:
            return (await self._keeper.sessions(session=session))[0].name
        return self._child_keys.get(session, "")


def remember(recent: dict[str, Value], key: str, value: Value) -> None:
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > _REMEMBERED:
        del recent[next(iter(recent))]


async def settled(futures: Iterable[asyncio.Future[Any]]) -> None:
    if pending := list(futures):
        await asyncio.wait(pending, timeout=PATIENCE_SECONDS)
