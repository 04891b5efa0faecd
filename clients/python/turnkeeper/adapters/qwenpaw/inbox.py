"""A worker that gives each of QwenPaw's agents its messages, one run at a time.

QwenPaw's HTTP API answers 409 to a message for a busy chat. So messages wait in Turnkeeper instead, and
start a turn the way that QwenPaw's timers do.
"""

from __future__ import annotations

import asyncio
import logging
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from typing import Any

from qwenpaw.agents.tools.agent_management import extract_agent_text_content
from qwenpaw.constant import DEFAULT_STREAM_TASK_TIMEOUT_SECONDS
from qwenpaw.plugins.registry import PluginRegistry

import turnkeeper
from turnkeeper.adapters.qwenpaw.chats import Chat
from turnkeeper.adapters.turns import clipped

log = logging.getLogger("turnkeeper")

# The run whose message the current task is delivering, until a hook takes it over.
delivering: ContextVar[turnkeeper.Run | None] = ContextVar("delivering", default=None)

_RETRY_SECONDS = 2.0


def workspaces() -> dict[str, Any]:
    """The running agents, by their ids."""
    return dict(PluginRegistry().get_workspace_manager().agents)


def is_own(agent: str) -> bool:
    """Whether this Turnkeeper name is one of QwenPaw's agents, or of their subagents."""
    return agent.removesuffix("/subagent") in map(str.casefold, workspaces())


class Inbox:
    def __init__(self, keeper: turnkeeper.Keeper) -> None:
        self._keeper = keeper
        self._worker = keeper.worker()
        self._served: set[str] = set()
        self._serving: asyncio.Task[None] | None = None

    def start(self) -> None:
        for agent in workspaces():
            self.serve(agent)
        self._serving = asyncio.create_task(self._keep_serving())

    def serve(self, agent: str) -> None:
        if agent.casefold() not in self._served:
            self._served.add(agent.casefold())
            # Its tools are not effects, so a second attempt could repeat what the first did.
            self._worker.agent(agent, attempts=1)(partial(self._deliver, agent))

    async def stop(self) -> None:
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])

    async def _keep_serving(self) -> None:
        while True:
            try:
                await self._worker.serve()
            except turnkeeper.Refused as refusal:
                log.warning("Messages between agents wait until Turnkeeper takes this worker: %s", refusal)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _deliver(self, agent: str, run: turnkeeper.Run) -> str:
        origin = run.provenance
        if not (origin.source_session and is_own(origin.source_agent)):
            raise PermissionError("A QwenPaw agent takes messages only from runs of QwenPaw's own agents.")
        if (workspace := workspaces().get(agent)) is None:
            raise LookupError(f"QwenPaw's agent {agent!r} is disabled or deleted.")
        [session] = await self._keeper.sessions(session=run.session)
        chat = Chat.of(session)
        listed = await workspace.chat_manager.get_or_create_chat(
            chat.session, chat.user, chat.channel, name=f"From {origin.source_agent}"
        )
        request = {
            "session_id": chat.session,
            "user_id": chat.user,
            "channel": chat.channel,
            "input": [{"role": "user", "content": [{"type": "text", "text": run.prompt}]}],
            "request_context": {"root_agent_id": origin.source_agent},
        }
        delivering.set(run)
        limit = float(run.labels.get("timeout_seconds", DEFAULT_STREAM_TASK_TIMEOUT_SECONDS))
        try:
            return await asyncio.wait_for(_final_text(workspace.stream_query(request)), limit)
        except asyncio.TimeoutError:
            raise TimeoutError(f"The task did not finish within {limit:g} seconds.") from None
        finally:
            await workspace.chat_manager.touch_chat(listed.id)


async def _final_text(events: Any) -> str:
    response = None
    async with aclosing(events):
        async for event in events:
            if getattr(event, "object", "") == "response":
                response = event
    return clipped(extract_agent_text_content(response.model_dump(mode="json"))) if response else ""
