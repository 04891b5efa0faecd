"""A session's main thread and subagents, and which launch each `agent_id` came from."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnkeeper.adapters.turns import Turn

# A launch in the background names its subagent at once. One in the foreground does so only at its end.
_NAMING_SECONDS = 2.0


@dataclass(eq=False)
class Actor:
    agent: str
    parent: Actor | None = None
    session: str = ""
    agent_id: str = ""
    turn: Turn | None = None
    # Whether Claude Code is known to be executing the turn.
    started: bool = False
    untold: list[str] = field(default_factory=list)
    told_notices: set[int] = field(default_factory=set)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def descends_from(self, other: Actor) -> bool:
        return self.parent is not None and (self.parent is other or self.parent.descends_from(other))


class Actors:
    def __init__(self, agent: str) -> None:
        self.main = Actor(agent)
        self.subagents: list[Actor] = []
        # By `agent_id`, and by the name that a launch gave.
        self.known: dict[str, Actor] = {}
        self._named = asyncio.Condition()

    def add(self, parent: Actor, agent_type: str) -> Actor:
        self.subagents.append(actor := Actor(self.agent_for(agent_type), parent))
        return actor

    def agent_for(self, agent_type: str) -> str:
        return f"{self.main.agent}/{agent_type}".casefold()

    async def name(self, actor: Actor, agent_id: str) -> None:
        if not actor.agent_id and agent_id not in self.known:
            actor.agent_id, self.known[agent_id] = agent_id, actor
        async with self._named:
            self._named.notify_all()

    async def find(self, agent_id: str, agent_type: str) -> Actor:
        """A subagent's hooks do not say which call launched it. In doubt, it is the oldest."""

        def candidates() -> list[Actor]:
            agent = self.agent_for(agent_type)
            return [
                each for each in self.subagents if each.turn and not each.agent_id and each.agent == agent
            ]

        with suppress(asyncio.TimeoutError):
            async with self._named:
                settled = self._named.wait_for(lambda: agent_id in self.known or len(candidates()) < 2)
                await asyncio.wait_for(settled, _NAMING_SECONDS)
        if agent_id not in self.known:
            # Skills and workflows start subagents with no launch that a hook sees.
            await self.name(next(iter(candidates()), None) or self.add(self.main, agent_type), agent_id)
        return self.known[agent_id]
