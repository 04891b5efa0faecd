"""What the incidents' scripts have in common."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from turnkeeper import Keeper, Run

# What a script's agents did and saw, by their own account.
Counts = dict[str, int | str]

_THINKING_SECONDS = 0.1
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Incident:
    name: str
    story: str
    # Serves its own agents, and returns when their work has ended. It can be played again.
    play: Callable[[Keeper], Awaitable[Counts]]
    # What `play` counts when nothing goes wrong.
    right: Counts


async def think(run: Run, about: str) -> None:
    """Stands for a model's turn: it takes time, and the world may change meanwhile."""
    await run.progress(about)
    await asyncio.sleep(_THINKING_SECONDS)


async def until_idle(keeper: Keeper, *agents: str) -> None:
    while any(dispatch.receipt.agent in agents for dispatch in await keeper.dispatches()):
        await asyncio.sleep(_POLL_SECONDS)
