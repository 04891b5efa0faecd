"""LangGraph: a thread's invocation as a run, and its tools as effects. Needs the `langgraph` extra."""

from __future__ import annotations

from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel, ValidationError

import turnkeeper
from turnkeeper import sync
from turnkeeper.adapters import guard
from turnkeeper.adapters.guard import ToolEffect, current_run
from turnkeeper.adapters.turns import explained

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence
    from contextlib import AbstractAsyncContextManager, AbstractContextManager

    from langchain_core.runnables import RunnableConfig
    from langgraph.prebuilt.tool_node import ToolCallRequest

__all__ = ["current_run", "guarded_thread", "tool_node"]


@overload
def guarded_thread(
    keeper: turnkeeper.Keeper, agent: str, config: RunnableConfig, body: object = None, **options: Any
) -> AbstractAsyncContextManager[turnkeeper.Run]: ...
@overload
def guarded_thread(
    keeper: sync.Keeper, agent: str, config: RunnableConfig, body: object = None, **options: Any
) -> AbstractContextManager[sync.Run]: ...
def guarded_thread(
    keeper: Any, agent: str, config: RunnableConfig, body: object = None, **options: Any
) -> Any:
    """Wait for `agent`'s turn in the session that the config's `thread_id` names. `options` are `enter`'s."""
    thread = config.get("configurable", {}).get("thread_id")
    if thread in (None, ""):
        raise ValueError('The config names no thread. Pass {"configurable": {"thread_id": ...}}.')
    enter: Any = guard.guarded_sync if isinstance(keeper, sync.Keeper) else guard.guarded
    return enter(keeper, agent, body, session=str(thread), **options)


def tool_node(tools: Sequence[Any], effects: Mapping[str, str], **options: Any) -> ToolNode:
    """A `ToolNode`. `effects` maps each tool that changes something to its target's template, if any."""
    calls = _Calls({name: ToolEffect(name, target) for name, target in effects.items()}, options)
    node = ToolNode(tools, wrap_tool_call=calls.wrap, awrap_tool_call=calls.awrap, **options)
    if unknown := effects.keys() - node.tools_by_name.keys():
        raise ValueError(
            f"`effects` names {min(unknown)!r}, which is none of {', '.join(node.tools_by_name)}."
        )
    return node


class _Calls:
    def __init__(self, effects: Mapping[str, ToolEffect], options: Mapping[str, Any]) -> None:
        self._effects, self._messages_key = effects, options.get("messages_key", "messages")

    def wrap(self, request: ToolCallRequest, execute: Any) -> Any:
        if (call := self._call(request, sync.Run)) is None:
            return execute(request)
        with call.answering():
            spellings, terms = call.terms()
            for target in spellings:
                call.run.check(target, take=True)
            call.stored = call.run.effect(action=partial(call.perform, execute), **terms)
        return call.answer

    async def awrap(self, request: ToolCallRequest, execute: Any) -> Any:
        if (call := self._call(request, turnkeeper.Run)) is None:
            return await execute(request)
        with call.answering():
            spellings, terms = call.terms()
            for target in spellings:
                await call.run.check(target, take=True)
            call.stored = await call.run.effect(action=partial(call.aperform, execute), **terms)
        return call.answer

    def _call(self, request: ToolCallRequest, flavour: type[sync.Run | turnkeeper.Run]) -> _Call | None:
        run = current_run()
        if not isinstance(run, flavour):
            raise TypeError(
                "Use `invoke` with turnkeeper.sync.connect(), and `ainvoke` with turnkeeper.connect()."
            )
        if run.stopped:
            raise turnkeeper.Stopped(run.stop_reason)
        if (effect := self._effects.get(request.tool_call["name"])) is None:
            return None
        return _Call(run, request, effect, self._request_id(request))

    def _request_id(self, request: ToolCallRequest) -> str:
        """The last human message, which a checkpoint keeps through a crash or an interrupt."""
        state, key = request.state, self._messages_key
        messages = state.get(key) if isinstance(state, dict) else getattr(state, key, state)
        latest_first = reversed(messages) if isinstance(messages, list) else ()
        asked = next((each for each in latest_first if isinstance(each, HumanMessage)), None)
        return (asked and asked.id) or str(request.tool_call["id"])


class _ToolFailed(Exception):
    """The node has turned the tool's exception into a message. What the tool did is still unknown."""


class _Call:
    def __init__(self, run: Any, request: ToolCallRequest, effect: ToolEffect, request_id: str) -> None:
        self.run, self._request = run, request
        self.stored: turnkeeper.Body | None = None
        self.answer: Any = None
        self._begun = False
        self._effect, self._request_id = effect, request_id

    def terms(self) -> tuple[list[str], dict[str, Any]]:
        return self._effect.terms(self._request_id, self._request.tool_call["args"])

    def perform(self, execute: Any) -> object:
        with self._performing():
            return self._output(execute(self._request))

    async def aperform(self, execute: Any) -> object:
        with self._performing():
            return self._output(await execute(self._request))

    @contextmanager
    def _performing(self) -> Iterator[None]:
        self._begun = True
        try:
            yield
        except GraphBubbleUp as interrupt:
            # LangGraph runs an interrupted tool again from its start, so it must not have acted yet.
            raise turnkeeper.NotDone("It was interrupted.") from interrupt

    def _output(self, answer: Any) -> object:
        self.answer = answer
        if not isinstance(answer, ToolMessage):
            return ["It was done. It answered with a Command, which is not applied again."]
        if answer.status == "error":
            raise (_ToolFailed if self._arguments_fit() else turnkeeper.NotDone)(answer.text)
        return [answer.content]

    def _arguments_fit(self) -> bool:
        schema = self._request.tool.tool_call_schema if self._request.tool else None
        try:
            if isinstance(schema, type) and issubclass(schema, BaseModel):
                schema.model_validate(self._request.tool_call["args"])
        except ValidationError:
            return False
        return True

    @contextmanager
    def answering(self) -> Iterator[None]:
        """A refusal is the model's to read. A stop, an outage and the tool's own errors end the graph."""
        try:
            yield
            if not self._begun and self.stored:
                self._say(self.stored.json()[0], "success")
        except (_ToolFailed, turnkeeper.NotDone) as error:
            if isinstance(error.__cause__, GraphBubbleUp):
                raise error.__cause__ from None
            if self.answer is None:
                self._say(str(error), "error")
        except (turnkeeper.Refused, turnkeeper.EffectUnknown, turnkeeper.BodyMissing) as error:
            if self._begun or isinstance(error, turnkeeper.StaleToken | turnkeeper.Unavailable):
                raise
            self._say(explained(error), "error")

    def _say(self, content: Any, status: Any) -> None:
        call = self._request.tool_call
        self.answer = ToolMessage(content, name=call["name"], tool_call_id=call["id"], status=status)
