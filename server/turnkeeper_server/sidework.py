"""What a server does beside answering calls: the index of names, retention, metrics and tracing."""

import asyncio
import concurrent.futures
import contextlib
import logging
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import psycopg

from turnkeeper.v1.forensics_pb2 import GetStatisticsResponse

from .api import addresses, diagnosis, erasure
from .api.access import Access
from .api.scope import Scope
from .api.server import Server
from .core.refusals import Refusal
from .core.state import Caller
from .store import followers
from .store.database import Database
from .tracing import settings
from .why.index import Indexer

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 3.0
_CENSUS_SECONDS = 3.0
_FOLLOWER_END_SECONDS = 2.0
_LONGEST_SWEEP_SECONDS = 3_600.0
_LOOK_SECONDS = 1.0


class Sidework:
    def __init__(self, server: Server, url: str) -> None:
        """Raises BadSetting, before anything has started."""
        self._server, self._writers, self._url = server, server.writers, url
        self._traces, self._metrics = settings.configured("traces"), settings.configured("metrics")
        self._database = Database(url, 2)
        self._sweep_at: dict[int, float] = {}

    @contextlib.asynccontextmanager
    async def running(self, metrics_listen: str | None, retention: float | None) -> AsyncIterator[str | None]:
        """Enter it before the first call is taken. Yields the address of the metrics, if any."""
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._database.shut)
            port = self._publish_metrics(stack, metrics_listen) if metrics_listen or self._metrics else 0
            indexer = Indexer(self._database, lambda: {w.id: w.position for w in self._writers.values()})
            chores = [indexer.work]
            if retention is not None:
                chores.append(lambda: self._sweep(retention))
            if self._traces:
                await followers.begin(self._database)
                chores.append(self._follow)
            tasks = [asyncio.create_task(_again_and_again(chore)) for chore in chores]
            try:
                yield metrics_listen and addresses.with_port(metrics_listen, port)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=2 * _FOLLOWER_END_SECONDS)

    def _scopes(self, key_name: str) -> list[Scope]:
        caller = Caller(key_name, "operator")
        return [
            Scope(Access(caller, name), w, self._writers, self._database) for name, w in self._writers.items()
        ]

    async def _sweep(self, retention: float) -> float:
        """A namespace is swept as soon as it is here, or a server that restarts often would never sweep."""
        period = min(retention / 10, _LONGEST_SWEEP_SECONDS)
        for scope in self._scopes("retention"):
            if time.monotonic() >= self._sweep_at.get(scope.writer.id, 0):
                with contextlib.suppress(Refusal):  # It is moving or reloading, and stays due.
                    await erasure.retain(scope, retention)
                    self._sweep_at[scope.writer.id] = time.monotonic() + period
        return _LOOK_SECONDS

    async def _follow(self) -> float:
        follower = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "turnkeeper_server.tracing.follower", self._writers.me.id),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the server, which then ends it in order.
        )
        assert follower.stdin
        try:
            follower.stdin.write(self._url.encode() + b"\n")
            logger.warning(
                "The trace follower ended with status %s, and is started again", await follower.wait()
            )
        finally:
            follower.stdin.close()
            try:
                await asyncio.wait_for(follower.wait(), _FOLLOWER_END_SECONDS)
            except TimeoutError:
                follower.kill()
        return _RETRY_SECONDS

    def _publish_metrics(self, stack: contextlib.AsyncExitStack, listen: str | None) -> int:
        from .metrics import instruments, listener

        loop = asyncio.get_running_loop()

        def census() -> dict[str, GetStatisticsResponse | None]:
            # The SDK's thread outlives the loop, which may also be too busy to answer.
            with contextlib.suppress(RuntimeError, TimeoutError, concurrent.futures.CancelledError):
                if loop.is_running():
                    return asyncio.run_coroutine_threadsafe(self._census(), loop).result(2 * _CENSUS_SECONDS)
            return dict.fromkeys(list(self._writers))

        instruments.publish(census, bool(listen), self._metrics)
        try:
            return (
                stack.enter_context(listener.listening(listen, lambda: self._server.healthy)) if listen else 0
            )
        except OSError as error:
            raise settings.BadSetting(f"Cannot serve metrics on {listen}: {error.strerror}.") from None

    async def _census(self) -> dict[str, GetStatisticsResponse | None]:
        async def count(scope: Scope) -> tuple[str, GetStatisticsResponse | None]:
            with contextlib.suppress(Refusal, psycopg.Error, TimeoutError):
                return scope.writer.name, await asyncio.wait_for(
                    diagnosis.get_statistics(scope), _CENSUS_SECONDS
                )
            return scope.writer.name, None

        return dict(await asyncio.gather(*map(count, self._scopes("metrics"))))


async def _again_and_again(chore: Callable[[], Awaitable[float]]) -> None:
    """A chore returns the seconds until its next turn."""
    while True:
        pause = _RETRY_SECONDS
        try:
            pause = await chore()
        except psycopg.OperationalError:
            pass  # The writers report a lost database.
        except Exception:
            logger.exception("Work beside the server failed, and will be tried again")
        await asyncio.sleep(pause)
