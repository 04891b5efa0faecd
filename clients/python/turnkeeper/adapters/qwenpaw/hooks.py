"""Makes each of QwenPaw's turns a run."""

from __future__ import annotations

import asyncio
import itertools
import logging
from typing import Any

from agentscope.message import Msg, TextBlock
from qwenpaw.runtime.hooks import HookAction, HookBase, HookResult
from qwenpaw.runtime.phases import Phase

import turnkeeper
from turnkeeper.adapters import turns
from turnkeeper.adapters.qwenpaw.chats import Chat
from turnkeeper.adapters.qwenpaw.inbox import Inbox, delivering
from turnkeeper.adapters.qwenpaw.tools import ToolGuard
from turnkeeper.adapters.turns import Pools, Turn
from turnkeeper.prompts import render_outcome

log = logging.getLogger("turnkeeper")

_GUARD, _TURN = "turnkeeper_guard", "turnkeeper_turn"
# What makes two subagents with one task differ.
_SUBAGENT_SETTINGS = ("subagent_allowed_tools", "subagent_skills", "model_slot_override")


def register(api: Any) -> None:
    keeper = turns.connect()
    inbox, runs = Inbox(keeper), Runs(keeper)
    # After slash commands, so that /stop and /approve never queue; before the transcript is loaded.
    api.register_runtime_hook(_Hook("turnkeeper_begin", Phase.PRE_AGENT_BUILD, runs.begin))
    api.register_runtime_hook(_Hook("turnkeeper_end", Phase.FINALLY, runs.end))
    api.register_middleware(lambda ctx, config: ctx.extras.get(_GUARD))
    api.register_startup_hook("turnkeeper_start", inbox.start)
    api.register_shutdown_hook("turnkeeper_stop", inbox.stop)

    async def serve(workspace: dict[str, Any]) -> None:
        inbox.serve(workspace["agent_id"])

    api.register_workspace_created_hook("turnkeeper_serve", serve)


class _Hook(HookBase):
    priority = 0

    def __init__(self, name: str, phase: Any, step: Any) -> None:
        self.name, self.phase, self._step = name, phase, step

    async def run(self, ctx: Any) -> Any:
        if (instead := await self._step(ctx)) is None:
            return HookResult()
        answer = Msg(name="turnkeeper", role="assistant", content=[TextBlock(text=instead)])
        return HookResult(HookAction.SHORT_CIRCUIT, answer)


class Runs:
    def __init__(self, keeper: turnkeeper.Keeper) -> None:
        self._keeper = keeper
        self._pools = Pools(keeper)
        # By agent and QwenPaw's session id, which is all that a subagent knows of its parent.
        self._live: dict[tuple[str, str], ToolGuard] = {}

    async def begin(self, ctx: Any) -> str | None:
        """Wait for the turn. Returns what to answer if it may not run."""
        try:
            if (run := delivering.get()) is None:
                ctx.extras[_TURN] = turn = await self._take_turn(ctx)
                run, task = turn.run, asyncio.current_task()
                assert task
                run.on_stop(task.cancel)
        except turnkeeper.NotEntered as duplicate:
            outcome = (await self._keeper.wait(duplicate.receipt)).outcome
            assert outcome
            return f"{duplicate}\n\n{render_outcome(outcome)}"
        except Exception as error:
            log.warning("A turn of %s did not run: %r", ctx.agent_id, error)
            return turns.explained(error)
        delivering.set(None)
        ctx.extras[_GUARD] = self._live[ctx.agent_id, ctx.session_id] = ToolGuard(self._keeper, run)
        return None

    async def end(self, ctx: Any) -> None:
        guard = ctx.extras.pop(_GUARD, None)
        if self._live.get((ctx.agent_id, ctx.session_id)) is guard:
            self._live.pop((ctx.agent_id, ctx.session_id), None)
        if turn := ctx.extras.pop(_TURN, None):
            failed = ctx.error is not None
            await turn.end(repr(ctx.error) if failed else _answer(ctx.agent), failed=failed)

    async def _take_turn(self, ctx: Any) -> Turn:
        request, agent = ctx.request, ctx.agent_id
        context = getattr(request, "request_context", None) or {}
        prompt = "\n".join(message.get_text_content() or "" for message in ctx.input_msgs)
        if context.get("_spawn_subagent"):
            return await self._take_subagent_turn(agent, prompt, context)
        chat = Chat(getattr(request, "channel", None) or "console", request.user_id, ctx.session_id)
        # Timers name their `source`, and QwenPaw's command line the agent that it speaks for.
        sender = context.get("root_agent_id") or context.get("source")
        return await Turn.take(
            self._keeper, agent, prompt, session=chat.name, sender=sender, source_channel=chat.channel
        )

    async def _take_subagent_turn(self, agent: str, task: str, context: dict[str, Any]) -> Turn:
        pool = await self._pools.declare(f"{agent}/subagent")
        session = context.get("parent_session_id", "")
        options = turns.as_child(session, task, [context.get(name) for name in _SUBAGENT_SETTINGS])
        options |= {"source_tool": "spawn_subagent"}
        if parent := self._live.get((agent, session)):
            try:
                # Without `reply` the parent counts as waiting, and so lends its holds.
                reply = None if parent.waits_for_subagents else "none"
                return await Turn.take(
                    self._keeper.adopt(parent.run.token), pool, task, reply=reply, **options
                )
            except turnkeeper.StaleToken:
                if parent.run.stopped:
                    raise
        return await Turn.take(self._keeper, pool, task, sender=agent, **options)


def _answer(agent: Any) -> str:
    """One message holds the whole reply, tool calls included. The answer is the text after the last."""
    blocks = agent.state.context[-1].content if agent and agent.state.context else []
    closing = list(itertools.takewhile(lambda block: block.type == "text", reversed(blocks)))
    return "\n".join(block.text for block in reversed(closing))
