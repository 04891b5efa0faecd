"""An agent runtime with no coordination, behind as much of the SDK's face as the scripts use.

It knows nothing of the incidents. It only has the habits of the runtimes in which they happened:

- Every message starts a run at once, and in a new session unless it names one.
- A run that returns has completed, whatever it has started.
- An answer is returned to the asker, and is also passed round as messages.
- What is steered into a turn is bare text, which a transcript takes for the user's.
- Keys, targets, expectations and policies mean nothing to it.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, cast

from turnkeeper import Keeper

Handler = Callable[["_Run"], Awaitable[str | None]]


def uncoordinated() -> Keeper:
    return cast(Keeper, _Runtime())


@dataclass(frozen=True)
class _Provenance:
    kind: str = "user"


@dataclass(frozen=True)
class _Message:
    text: str
    provenance: _Provenance = _Provenance()


class _Runtime:
    def __init__(self) -> None:
        self.handlers: dict[str, Handler] = {}
        self.live: list[_Run] = []
        self.numbers = itertools.count(1)
        self.tasks = asyncio.TaskGroup()

    def worker(self, **options: Any) -> Self:
        return self

    def agent(self, name: str, **policy: Any) -> Callable[[Handler], Handler]:
        return lambda handler: self.handlers.setdefault(name, handler)

    async def __aenter__(self) -> None:
        await self.tasks.__aenter__()

    async def __aexit__(self, *raised: Any) -> None:
        await self.tasks.__aexit__(*raised)

    def start(self, agent: str, text: str, kind: str, session: str = "") -> "_Run":
        return _Run(self, agent, _Message(text, _Provenance(kind)), session)

    async def send(self, agent: str, text: str, session: str = "", **options: Any) -> "_Run":
        return self.start(agent, text, "user", session)

    spawn = resume = send

    async def wait(self, run: "_Run", until: str = "answered") -> "_Run":
        if until == "answered":
            await run.result
        return run

    async def dispatches(self) -> list["_Run"]:
        return self.live


class _Run:
    """A message, its one execution and its receipt are all the same thing here."""

    wake = 0

    def __init__(self, runtime: _Runtime, agent: str, message: _Message, session: str) -> None:
        number = next(runtime.numbers)
        self.agent, self.dispatch, self.session = agent, f"message-{number}", session or f"session-{number}"
        self.message, self.text, self.provenance = message, message.text, message.provenance
        self.receipt, self.state = self, "running"
        self._runtime = runtime
        self._steers: asyncio.Queue[_Message] = asyncio.Queue()
        self._unacknowledged: list[_Message] = []
        self._on_result: Callable[[str], None] = lambda result: None
        runtime.live.append(self)
        self.result = runtime.tasks.create_task(self._execute())

    async def _execute(self) -> str:
        result = await self._runtime.handlers[self.agent](self) or ""
        self.state = "completed"
        self._runtime.live.remove(self)
        for message in self._unacknowledged:
            _Run(self._runtime, self.agent, message, self.session)
        self._on_result(result)
        return result

    async def send(self, agent: str, text: str, **options: Any) -> "_Run":
        return self._runtime.start(agent, text, "inter_session")

    async def ask(self, agent: str, text: str, announce_to: str = "", **options: Any) -> _Message:
        asked = await self.send(agent, text)
        answer = await asked.result
        self._runtime.tasks.create_task(self._pass_round(asked, answer, announce_to))
        return _Message(answer)

    async def _pass_round(self, asked: "_Run", answer: str, channel: str) -> None:
        start = self._runtime.start
        response = await start(self.agent, answer, "reply", self.session).result
        await start(asked.agent, response, "reply", asked.session).result
        start(self.agent, answer, "announce", self.session)
        if channel:
            start(channel, answer, "announce")

    async def spawn(self, agent: str, text: str, reply: str = "", **options: Any) -> "_Run":
        child = await self.send(agent, text)
        if reply == "inbox":
            child._on_result = self._notify
        return child

    def _notify(self, result: str) -> None:
        if self in self._runtime.live:
            self._unacknowledged.append(message := _Message(result))
            self._steers.put_nowait(message)
        else:
            self._runtime.start(self.agent, result, "child_result", self.session)

    async def next_steer(self) -> _Message:
        return await self._steers.get()

    async def acknowledge(self, message: _Message) -> None:
        with suppress(ValueError):
            self._unacknowledged.remove(message)

    async def effect(self, key: str, action: Callable[[], object], **options: Any) -> None:
        action()

    async def progress(self, text: str) -> None:
        pass
