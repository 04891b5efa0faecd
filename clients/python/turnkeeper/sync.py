"""The SDK for code without an event loop: the same names, with no `await`.

Calls block their thread. Each handler runs in a thread of its own. A thread cannot be
cancelled, so a stopped run's calls and `run.sleep` raise `Stopped`, and `run.stopped` turns true.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from turnkeeper import _adopted, _caller, _grant, _keeper, _run
from turnkeeper._endpoint import Endpoint
from turnkeeper._line import finish
from turnkeeper._sync_line import SyncLine

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Generator

    from typing_extensions import Unpack

    from turnkeeper import _entry, _worker
    from turnkeeper._endpoint import ConnectOptions
    from turnkeeper._requests import PolicyOptions
    from turnkeeper.v1 import events_pb2, types_pb2

__all__ = ["AdoptedRun", "Caller", "Entry", "Keeper", "Run", "Worker", "connect"]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Handler = TypeVar("Handler", bound="Callable[[Run], object]")


def connect(address: str | None = None, **options: Unpack[ConnectOptions]) -> Keeper:
    """A connection, for `with`. It takes what `turnkeeper.connect` takes, and threads may share it."""
    return Keeper(_keeper.Keeper(SyncLine(Endpoint(address, **options))))


def _blocking(
    method: Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate[Any, Arguments], Result]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return finish(method(self._twin, *arguments, **options))

    return call


def _entering(
    method: Callable[Concatenate[Any, Arguments], _entry.Entry],
) -> Callable[Concatenate[Any, Arguments], Entry]:
    @functools.wraps(method)
    def enter(self: Any, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Entry:
        return Entry(method(self._twin, *arguments, **options))

    return enter


class Caller:
    """The calls that a connection and a run have in common."""

    def __init__(self, twin: Any) -> None:
        self._twin = twin

    send = _blocking(_caller.Caller.send)
    ask = _blocking(_caller.Caller.ask)
    spawn = _blocking(_caller.Caller.spawn)
    resume = _blocking(_caller.Caller.resume)
    enter = _entering(_caller.Caller.enter)
    wait = _blocking(_caller.Caller.wait)
    cancel = _blocking(_caller.Caller.cancel)
    close = _blocking(_caller.Caller.close)
    resolve = _blocking(_caller.Caller.resolve)
    check = _blocking(_caller.Caller.check)
    note = _blocking(_caller.Caller.note)
    call = _blocking(_caller.Caller.call)


class AdoptedRun(Caller):
    """A run whose lease someone else holds."""

    _twin: _adopted.AdoptedRun

    @property
    def token(self) -> str:
        return self._twin.token

    effect = _blocking(_adopted.AdoptedRun.effect)
    begin_effect = _blocking(_adopted.AdoptedRun.begin_effect)
    finish_effect = _blocking(_adopted.AdoptedRun.finish_effect)
    progress = _blocking(_adopted.AdoptedRun.progress)
    acknowledge = _blocking(_adopted.AdoptedRun.acknowledge)
    answer = _blocking(_adopted.AdoptedRun.answer)
    complete = _blocking(_adopted.AdoptedRun.complete)
    fail = _blocking(_adopted.AdoptedRun.fail)


class Run(AdoptedRun, _grant.Grant):
    """One execution of a dispatch, under this process's lease."""

    _twin: _run.Run

    @property
    def proto(self) -> types_pb2.Run:
        return self._twin.proto

    @property
    def _leased(self) -> _run.Run:
        return self._twin

    def __repr__(self) -> str:
        return repr(self._twin)

    steers = _blocking(_run.Run.steers)
    next_steer = _blocking(_run.Run.next_steer)
    sleep = _blocking(_run.Run.sleep)


class Entry:
    """Made by `enter`. Leaving the block completes the run, or raises `Stopped` if it no longer counts."""

    def __init__(self, twin: _entry.Entry) -> None:
        self._twin = twin

    def __enter__(self) -> Run:
        return Run(finish(self._twin.__aenter__()))

    def __exit__(self, *raised: Any) -> None:
        finish(self._twin.__aexit__(*raised))


class Worker:
    """Made by `keeper.worker()`. Use `worker.serve()`, or `with worker` to serve in the background."""

    def __init__(self, twin: _worker.Worker) -> None:
        self._twin = twin

    def agent(self, name: str, **policy: Unpack[PolicyOptions]) -> Callable[[Handler], Handler]:
        """Declare an agent, with its policy, and make the decorated function its handler."""
        declare = self._twin.agent(name, **policy)

        def register(handler: Handler) -> Handler:
            import inspect

            if inspect.iscoroutinefunction(handler):
                raise TypeError(
                    "turnkeeper.sync cannot run an async handler. Use turnkeeper.connect() for it."
                )
            adapted: Any = lambda run: handler(Run(run))  # noqa: E731
            declare(adapted)
            return handler

        return register

    def serve(self) -> None:
        """Serve until `stop` is called or an exception such as KeyboardInterrupt arrives."""
        finish(self._twin.serve())

    def stopped(self) -> None:
        """Inside `with worker`: wait until `stop` is called or the server refuses the worker."""
        finish(self._twin.stopped())

    def stop(self) -> None:
        """Stop the runs and release the lease. Any thread may call this."""
        self._twin.stop()

    def __enter__(self) -> Worker:
        finish(self._twin.__aenter__())
        return self

    def __exit__(self, *raised: object) -> None:
        finish(self._twin.__aexit__(*raised))


class Keeper(Caller):
    _twin: _keeper.Keeper

    def __enter__(self) -> Keeper:
        return self

    def __exit__(self, *raised: object) -> None:
        self.disconnect()

    def worker(
        self, capacity: int = 0, *, lease_seconds: float | None = None, name: str | None = None
    ) -> Worker:
        """A worker for at most `capacity` runs at once. 0 means no limit but each agent's `max_live`."""
        return Worker(self._twin.worker(capacity, lease_seconds=lease_seconds, name=name))

    def adopt(self, token: str) -> AdoptedRun:
        """Act as a run whose lease someone else holds. This makes no call."""
        return AdoptedRun(self._twin.adopt(token))

    def watch(self, after: int = 0) -> Generator[events_pb2.Event, None, None]:
        """Each event above the position `after`, once and in order, across restarts, without end."""
        events: Any = self._twin.watch(after)
        try:
            while True:
                yield finish(events.__anext__())
        finally:
            finish(events.aclose())

    disconnect = _blocking(_keeper.Keeper.disconnect)
    policy = _blocking(_keeper.Keeper.policy)
    target_rule = _blocking(_keeper.Keeper.target_rule)
    release = _blocking(_keeper.Keeper.release)
    get_dispatch = _blocking(_keeper.Keeper.get_dispatch)
    get_body = _blocking(_keeper.Keeper.get_body)
    agents = _blocking(_keeper.Keeper.agents)
    sessions = _blocking(_keeper.Keeper.sessions)
    dispatches = _blocking(_keeper.Keeper.dispatches)
    effects = _blocking(_keeper.Keeper.effects)
    events = _blocking(_keeper.Keeper.events)
