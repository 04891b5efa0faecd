"""A run's model calls and tool calls. QwenPaw's own permission check has passed before any reaches this."""

from __future__ import annotations

import json
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentscope.message import TextBlock, ToolResultState
from agentscope.middleware import MiddlewareBase
from agentscope.tool import ToolChunk, ToolResponse
from json_repair import repair_json
from qwenpaw.config.context import get_current_shell_command_executable

import turnkeeper
from turnkeeper.adapters import shells
from turnkeeper.adapters.qwenpaw import messaging
from turnkeeper.adapters.turns import explained, report

if TYPE_CHECKING:
    from collections.abc import AsyncIterator

_POSIX_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")


class ToolGuard(MiddlewareBase):
    def __init__(self, keeper: turnkeeper.Keeper, run: turnkeeper.Run) -> None:
        self.run = run
        self.waits_for_subagents: set[str] = set()
        self._keeper = keeper
        self._steps = 0

    async def on_model_call(self, agent: Any, input_kwargs: dict[str, Any], next_handler: Any) -> Any:
        self._steps += 1
        await report(self.run, f"Step {self._steps}: thinking")
        tools = input_kwargs["tools"]
        return await next_handler(tools=tools and [messaging.described(tool) for tool in tools])

    async def on_acting(
        self, agent: Any, input_kwargs: dict[str, Any], next_handler: Any
    ) -> AsyncIterator[Any]:
        call, state = input_kwargs["tool_call"], ToolResultState.SUCCESS
        with ExitStack() as cleanup:
            try:
                await report(self.run, f"Step {self._steps}: calling {call.name}")
                # As leniently as QwenPaw reads them.
                arguments = repair_json(call.input or "{}", return_objects=True)
                text = await messaging.answer(self._keeper, self.run, call.name, arguments)
                if call.name == "execute_shell_command":
                    call = self._with_token(call, arguments, cleanup)
                elif call.name == "spawn_subagent" and _in_foreground(arguments):
                    self.waits_for_subagents.add(call.id)
                    cleanup.callback(self.waits_for_subagents.discard, call.id)
            except Exception as error:
                text, state = explained(error), ToolResultState.ERROR
            if text is None:
                async for item in next_handler(tool_call=call):
                    yield item
            else:
                yield (chunk := ToolChunk(content=[TextBlock(text=text)], state=state, is_last=True))
                yield ToolResponse(id=call.id).append_chunk(chunk)

    def _with_token(self, call: Any, arguments: dict[str, Any], cleanup: ExitStack) -> Any:
        """A copy of the call, so that the transcript keeps the command as the model wrote it."""
        shell = get_current_shell_command_executable() or os.environ.get("SHELL") or "sh"
        if os.name != "posix" or Path(shell).name not in _POSIX_SHELLS:
            return call
        exports = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="turnkeeper-")), "run")
        shells.write_exports(exports, shells.variables(self.run))
        command = shells.sourcing(exports) + arguments["command"]
        return call.model_copy(update={"input": json.dumps(arguments | {"command": command})})


def _in_foreground(arguments: dict[str, Any]) -> bool:
    background = str(arguments.get("background")).strip().lower() in ("true", "1", "yes", "on")
    return bool(arguments.get("task")) and not background
