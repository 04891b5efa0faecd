"""What the adapters for libraries share: a block that is a run, and the effect that a tool call is."""

from __future__ import annotations

from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import turnkeeper
from turnkeeper import sync
from turnkeeper.adapters.turns import fingerprint
from turnkeeper.gates.templates import Template

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterator, Mapping


class _Guard(NamedTuple):
    run: Any
    # The key of each effect that earlier turns left unknown, by the call that it was.
    unknown: dict[str, str]


# Both libraries copy the context into the tasks and threads that run their tools.
_current: ContextVar[_Guard] = ContextVar("turnkeeper_guard")


class Unguarded(turnkeeper.TurnkeeperError):
    """A tool that needs a run was called outside any."""


def current_run() -> Any:
    """The `Run`, async or sync, that the calling tool is part of."""
    if (guard := _current.get(None)) is None:
        raise Unguarded("This tool runs only inside `guarded_thread` or `guarded_session`.")
    return guard.run


@asynccontextmanager
async def guarded(
    keeper: turnkeeper.Keeper, agent: str, body: object, **options: Any
) -> AsyncIterator[turnkeeper.Run]:
    async with _caller(keeper, turnkeeper.Run).enter(agent, body, **options) as run:
        with _making_current(run, await keeper.effects()):
            yield run


@contextmanager
def guarded_sync(keeper: sync.Keeper, agent: str, body: object, **options: Any) -> Iterator[sync.Run]:
    with (
        _caller(keeper, sync.Run).enter(agent, body, **options) as run,
        _making_current(run, keeper.effects()),
    ):
        yield run


def _caller(keeper: object, flavour: type) -> Any:
    """Inside another guarded run, that run is the sender, and waits for this one."""
    outer = _current.get(None)
    return outer.run if outer and isinstance(outer.run, flavour) else keeper


@contextmanager
def _making_current(run: object, unknown: list[turnkeeper.EffectRecord]) -> Iterator[None]:
    earlier = _current.set(_Guard(run, {effect.key.rpartition("-")[0]: effect.key for effect in unknown}))
    try:
        yield
    finally:
        _current.reset(earlier)


class ToolEffect:
    """Equal calls of a tool are one effect within a request, and for as long as its outcome is unknown."""

    def __init__(self, tool: str, target: str) -> None:
        self._tool, self._target = tool, Template(target)

    def terms(self, request: str, arguments: Mapping[str, Any]) -> tuple[list[str], dict[str, Any]]:
        """The target's other spellings, to take first, and the arguments of `effect`.

        The key belongs to a target, because a request that is taken up again after a crash is a new dispatch.
        """
        run, unknown = _current.get()
        if missing := self._target.fields - arguments.keys():
            raise turnkeeper.Invalid(f"The target of {self._tool} needs its argument {min(missing)!r}.")
        values = {name: str(arguments[name]) for name in self._target.fields}
        target, *others = self._target.targets(values) or [f"session:{run.session}"]
        call = f"{self._tool}-{fingerprint(run.session, arguments)}"
        key = unknown.get(call) or f"{call}-{fingerprint(request)[:12]}"
        return others, {"key": key, "target": target, "scope": "target"}
