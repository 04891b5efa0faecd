"""A writer's time in charge, from one load of the state until something goes wrong."""

import asyncio
import logging
import time
from collections.abc import Callable
from itertools import islice

import psycopg

from turnkeeper.v1 import types_pb2 as pb

from ..core import machine
from ..core.settle import react, settle
from ..core.state import State
from ..core.tables import Cold
from ..store import bodies, namespaces, projections
from ..store.commits import Commit, check
from ..store.database import Database
from . import meters
from .calls import Answer, Backlog, Call, internal
from .rest import Rest

logger = logging.getLogger(__name__)

# Calls are decided a slice at a time, and written in batches small enough that Postgres, this process and
# the clients each work on one at once. A batch grows further only while a slow disk holds up the last.
# Nothing that arrives is noticed during a slice, so it is long only when many calls are waiting anyway.
_SHORT_SLICE_CALLS, _LONG_SLICE_CALLS = 8, 64
_SMALL_BATCH_CALLS, _USUAL_BATCH_CALLS, _BATCH_CALLS = 32, 128, 2_048
# The end of a commit takes this many turns of the loop to reach the clients, and must not wait for a slice.
_TURNS_BETWEEN_SLICES = 4
_PREFETCHED_CALLS = 512
_BATCH_BYTES = 16 * 1024 * 1024
# A small cache is a fast one, and emptying it is no pause that a caller would notice.
_CACHED_ROWS = 8_000
_CACHED_SESSIONS = 10_000
_CACHED_BODY_BYTES = 8 * 1024 * 1024
# A pause this long, in this process or in Postgres, is the server's and must not cost workers their leases.
_AWAY_SECONDS = 1.0
_HEARTBEAT_SECONDS = 0.25


class Tainted(Exception):
    """A call raised after it had changed the state. `others` were decided with it and never committed."""

    def __init__(self, others: list[Call]) -> None:
        self.others = others


def _is_done(task: asyncio.Task[None] | None) -> bool:
    return task is not None and task.done()


class Term:
    def __init__(
        self,
        database: Database,
        namespace: int,
        name: str,
        head: namespaces.Head,
        backlog: Backlog,
        on_commit: Callable[[int], None],
    ) -> None:
        self._database, self._namespace, self._epoch = database, namespace, head.epoch
        self._backlog, self._on_commit = backlog, on_commit
        self._loop = asyncio.get_running_loop()
        self.state = State(name, head.secret, head.position, head.serial)
        # Taken from the backlog and not yet answered.
        self.unanswered: set[Call] = set()
        self._abandoned: list[Call] = []
        self._batch: list[Call] = []
        self._batch_bytes = 0
        self._answers: list[tuple[Call, Answer]] = []
        self._writing: asyncio.Task[None] | None = None
        self._writing_since = 0.0
        self._prefetching: asyncio.Task[None] | None = None
        self._rest = Rest()
        self.wake = self._rest.wake
        self._stopping = False
        self._evict_at_rows = _CACHED_ROWS
        self._body_bytes = 0
        self._sealed_position = head.position

    async def load(self) -> None:
        await projections.load_open(self._database, self._namespace, self.state)
        machine.start(self.state, time.time_ns() // 1000, time.monotonic())
        self._evict_at_rows += 2 * self.state.size()

    def abandon(self, call: Call) -> None:
        self._abandoned.append(call)
        self.wake()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    async def serve(self) -> None:
        """Decides what has arrived while the last batch is being written. It never waits to fill a batch."""
        state, backlog = self.state, self._backlog
        backlog.make_fresh()
        try:
            while not self._stopping:
                if _is_done(self._writing):
                    await self._written()
                if _is_done(self._prefetching):
                    await self._prefetched()
                self._advance()
                if self._abandoned or state.chores:
                    await self._catch_up()
                waiting = len(backlog.urgent) + len(backlog.ready)
                # What is for Postgres leaves first, so that it is served while the next calls are decided.
                if backlog.fresh and not self._prefetching:
                    await self._prefetch()
                elif not self._writing and self._is_worth_writing(waiting):
                    await self._seal()
                elif waiting and (calls := self._next_calls(waiting)):
                    await self._decide(calls)
                    if waiting > len(calls) and (self._writing or self._prefetching):
                        for _ in range(_TURNS_BETWEEN_SLICES):
                            await asyncio.sleep(0)
                elif not self._has_news():
                    await self._rest.until(self._next_deadline())
        finally:
            self._rest.cancel_alarm()
            if self._prefetching:
                await asyncio.gather(self._prefetching, return_exceptions=True)
            # Nothing may interrupt a commit: Postgres would call it done without its standby.
            await self._written()

    def _has_news(self) -> bool:
        """Whether something has happened since the top of the loop, and so will wake nobody."""
        return bool(
            self._stopping or self._abandoned or _is_done(self._writing) or _is_done(self._prefetching)
        )

    def _is_worth_writing(self, waiting: int) -> bool:
        state = self.state
        if not waiting:
            return bool(self._batch or state.events or state.answers or state.with_mail)
        # Half of a burst at a time, or callers that wait for their answers would all move in lockstep.
        share = min(max(_SMALL_BATCH_CALLS, waiting + len(self._backlog.fresh)), _USUAL_BATCH_CALLS)
        return len(self._batch) >= share or self._batch_bytes >= _BATCH_BYTES

    def _next_calls(self, waiting: int) -> list[Call]:
        if self._batch_bytes >= _BATCH_BYTES:
            return []
        count = min(max(_SHORT_SLICE_CALLS, waiting // 3), _LONG_SLICE_CALLS, _BATCH_CALLS - len(self._batch))
        return self._backlog.take(count, _BATCH_BYTES - self._batch_bytes)

    def _next_deadline(self) -> float | None:
        deadline = self.state.timers.next_deadline()
        if not self.state.leases:
            return deadline
        heartbeat = self.state.clock + _HEARTBEAT_SECONDS
        return heartbeat if deadline is None else min(deadline, heartbeat)

    def _advance(self) -> None:
        clock = time.monotonic()
        since = min(self.state.clock, self._writing_since) if self._writing else self.state.clock
        machine.advance(self.state, time.time_ns() // 1000, clock, was_away=clock - since > _AWAY_SECONDS)

    async def _prefetch(self) -> None:
        cold: list[str] = []
        calls = list(islice(self._backlog.fresh, _PREFETCHED_CALLS))
        for call in calls:
            if hints := call.command.hints:
                hints(self.state, call, call.request, cold)

        async def fetch() -> None:
            try:
                await projections.fetch(self._database, self._namespace, self.state, cold)
                self._backlog.make_ready(len(calls))
            finally:
                self.wake()

        self._prefetching = self._loop.create_task(fetch())
        await asyncio.sleep(0)

    async def _prefetched(self) -> None:
        prefetching, self._prefetching = self._prefetching, None
        if prefetching:
            await prefetching

    async def _fetch(self, keys: list[str]) -> None:
        """One fetch at a time. No row is written before it is read, so none can change under a fetch."""
        if self._prefetching:
            await self._prefetched()
        else:
            await projections.fetch(self._database, self._namespace, self.state, keys)
        self._advance()

    async def _until_warm(self, step: Callable[..., None], *arguments: object) -> None:
        while True:
            try:
                return step(self.state, *arguments)
            except Cold as cold:
                await self._fetch(cold.keys)

    async def _catch_up(self) -> None:
        while self._abandoned:
            call = self._abandoned.pop()
            await self._until_warm(machine.abandon, call)
            self.unanswered.discard(call)
        await self._until_warm(settle)

    async def _decide(self, calls: list[Call]) -> None:
        state = self.state
        self.unanswered.update(calls)
        self._batch += calls
        deferred = False
        for call in calls:
            self._batch_bytes += call.size
            if call.gone:
                self.unanswered.discard(call)
                continue
            command = call.command
            routine = command.routine(call.request)
            if deferred and not routine:
                await self._settle_together()
            deferred, decided, position = routine, False, state.position
            while True:
                try:
                    if not decided:
                        machine.execute(state, call, command.decide, call.request, routine)
                        decided = True
                    (react if routine else settle)(state)
                    break
                except Cold as missing:
                    cold = missing.keys
                except Exception:
                    await self.require_head()
                    self._fail_alone(call, harmless=not decided and state.position == position)
                    break
                await self._fetch(cold)
        if deferred:
            await self._settle_together()
        self._collect()

    async def _settle_together(self) -> None:
        """If this raises, the calls are decided again one by one, so that the one to blame fails alone."""
        try:
            await self._until_warm(settle)
        except psycopg.Error:
            raise
        except Exception as error:
            await self.require_head()
            logger.warning("Calls are decided again one by one, after a %s", type(error).__name__)
            for call in self._batch:
                call.command = call.command._replace(routine=machine.never)
            raise self._tainted() from None

    def _collect(self) -> None:
        """Serializes and frees the answers just made, while they are still in the processor's cache."""
        state = self.state
        for call, answer in state.answers:
            assert isinstance(call, Call)
            is_whole = call.takes_bytes and not state.wanted_bodies and type(answer) is not pb.Refusal
            self._answers.append((call, answer.SerializeToString() if is_whole else answer))
        state.answers.clear()

    async def require_head(self) -> None:
        """Before an exception is taken for a bug. A deposed writer that fetches a cold row gets its
        successor's, and with that among its own rows the core may raise anything.
        """
        await self._written()
        await check(self._database, self._namespace, self._epoch, self._sealed_position)

    def _fail_alone(self, call: Call, harmless: bool) -> None:
        logger.exception("A call failed inside the core")
        self.unanswered.discard(call)
        call.reply(call, internal().proto)
        if not harmless or self.state.unsettled or self.state.chores:
            raise self._tainted()

    def _tainted(self) -> Tainted:
        return Tainted([call for call in self._batch if call in self.unanswered])

    async def _seal(self) -> None:
        state = self.state
        await self._until_warm(machine.flush)
        for call in self._batch:
            # A wait may last for days, and must not keep its body in memory.
            call.request = None
        self._batch, self._batch_bytes = [], 0
        self._collect()
        if not (state.events or self._answers):
            return
        commit = Commit(
            self._namespace, self._epoch, state.position, state.events, state.new_bodies, state.take_changes()
        )
        self._body_bytes += sum(len(data) for _, data in state.new_bodies.values())
        self._writing_since, self._sealed_position = state.clock, state.position
        self._writing = self._loop.create_task(self._write(commit, self._answers, state.wanted_bodies))
        state.events, self._answers, state.new_bodies, state.wanted_bodies = [], [], {}, []
        if self._body_bytes > _CACHED_BODY_BYTES or state.size() > self._evict_at_rows:
            await self._written()
            await self._prefetched()
            self._evict()
        else:
            # Let the statement leave before the next calls are decided.
            await asyncio.sleep(0)

    async def _write(self, commit: Commit, answers: list[tuple[Call, Answer]], wanted: list[pb.Body]) -> None:
        try:
            began = time.monotonic()
            await commit.write(self._database)
            if meters.commit_took and commit.has_events:
                meters.commit_took(self.state.namespace, time.monotonic() - began)
            if wanted:
                await bodies.fill(self._database, self._namespace, wanted)
            answered = self.unanswered.discard
            for call, answer in answers:
                answered(call)
                call.reply(call, answer)
            self._on_commit(commit.position)
        finally:
            self.wake()

    async def _written(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            await asyncio.shield(writing)

    def _evict(self) -> None:
        self.state.bodies.clear()
        self._body_bytes = 0
        if self.state.size() > self._evict_at_rows:
            self.state.evict(_CACHED_SESSIONS)
            self._backlog.make_fresh()
            self._evict_at_rows = _CACHED_ROWS + 2 * self.state.size()
