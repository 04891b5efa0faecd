"""OpenAI Agents: a session's turn as a run, and its tools as effects. Needs the `openai-agents` extra."""

from __future__ import annotations

import asyncio
import functools
import inspect
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from agents import RunContextWrapper
from pydantic_core import to_jsonable_python

import turnkeeper
from turnkeeper.adapters.guard import ToolEffect, current_run, guarded
from turnkeeper.adapters.turns import explained
from turnkeeper.v1 import types_pb2

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Awaitable, Callable

    from agents import Agent, Session

__all__ = ["current_run", "effect", "guarded_session"]

_request: ContextVar[str] = ContextVar("turnkeeper_request")
_RECENT = 16


@asynccontextmanager
async def guarded_session(
    keeper: turnkeeper.Keeper, agent: Agent[Any], session: Session | str, body: object = None, **options: Any
) -> AsyncIterator[turnkeeper.Run]:
    """Wait for the agent's turn in the session, or in the session with this id. `options` are `enter`'s."""
    name = session if isinstance(session, str) else session.session_id
    async with guarded(keeper, agent.name, body, session=name, **options) as run:
        earlier = _request.set(await _last_completed(keeper, run.session))
        try:
            yield run
        finally:
            _request.reset(earlier)


async def _last_completed(keeper: turnkeeper.Keeper, session: str) -> str:
    """All turns since this one have failed or been lost, so they count as tries of one request."""
    for limit in _RECENT, None:
        turns = await keeper.dispatches(session=session, limit=limit)
        done = [each.receipt for each in turns if each.receipt.state == types_pb2.DISPATCH_STATE_COMPLETED]
        if done or len(turns) < _RECENT:
            break
    return done[0].dispatch if done else ""


def effect(target: str = "") -> Callable[[Callable[..., Any]], Callable[..., Awaitable[Any]]]:
    """Put this under `@function_tool`. `target` is a template over the arguments, such as `order:{order}`."""
    if not isinstance(target, str):
        raise TypeError("Write @effect() or @effect(target), with the brackets.")

    def decorate(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
        tool, signature = ToolEffect(function.__name__, target), inspect.signature(function)
        is_async = inspect.iscoroutinefunction(function)

        @functools.wraps(function)
        async def as_effect(*positional: Any, **named: Any) -> Any:
            results, begun = [], False
            bound = signature.bind(*positional, **named).arguments
            given = {name: value for name, value in bound.items() if not isinstance(value, RunContextWrapper)}

            async def perform() -> str:
                nonlocal begun
                begun, call = True, functools.partial(function, *positional, **named)
                results.append(await (call() if is_async else asyncio.to_thread(call)))
                return str(results[0])

            try:
                run = current_run()
                spellings, terms = tool.terms(_request.get(), to_jsonable_python(given))
                for spelling in spellings:
                    await run.check(spelling, take=True)
                stored = await run.effect(action=perform, **terms)
                return results[0] if begun else stored.text
            except turnkeeper.TurnkeeperError as error:
                if begun:
                    raise
                return explained(error)  # The library hides an exception's text from the model.

        return as_effect

    return decorate
