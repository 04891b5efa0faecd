"""A namespace's writer across its terms: after a failed or doubtful commit it loads the state again."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace

import psycopg

from turnkeeper.v1 import types_pb2 as pb

from ..store import namespaces, projections
from ..store.commits import Deposed
from ..store.database import Database
from .calls import Backlog, Call, try_again
from .term import Tainted, Term

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.2
MOVING = "The namespace is moving to another server."
STOPPING = "The server is stopping."


class Writer:
    def __init__(
        self, database: Database, id: int, name: str, server: str, on_unseated: Callable[[], None]
    ) -> None:
        self.id, self.name = id, name
        self.position = 0
        self._server, self._on_unseated = server, on_unseated
        self._serial = 0
        self._database = database
        self._backlog = Backlog()
        self._term: Term | None = None
        # Why calls are turned away for now.
        self._trouble = ""
        self._stopping = False
        self._followers: list[asyncio.Future[None]] = []
        self.loaded = asyncio.Event()
        self._task = asyncio.create_task(self._run(), name=f"writer of {name}")

    @property
    def healthy(self) -> bool:
        return not self._trouble

    def submit(self, call: Call) -> None:
        """Raises a Refusal if the call cannot be queued. Otherwise its `reply` is called once."""
        if self._trouble:
            raise try_again(pb.REASON_UNAVAILABLE, self._trouble)
        self._backlog.add(call)
        if self._term:
            self._term.wake()

    def abandon(self, call: Call) -> None:
        """The caller has gone. What the call has done stays done; its waiting ends."""
        call.gone = True
        if self._term and call in self._term.unanswered:
            self._term.abandon(call)

    async def passes(self, position: int, timeout: float) -> None:
        """Returns once this writer has committed beyond a position, or at the timeout."""
        if self.position != position:
            return
        self._followers.append(future := asyncio.get_running_loop().create_future())
        try:
            await asyncio.wait([future], timeout=timeout)
        finally:
            if not future.done():
                self._followers.remove(future)

    def _committed(self, position: int) -> None:
        while self._followers and position != self.position:
            self._followers.pop().set_result(None)
        self.position = position

    def stop(self, why: str) -> asyncio.Task[None]:
        """The task ends once a commit that is under way has, and every call has its answer."""
        self._stopping, self._trouble = True, why
        self._turn_away(why)
        self.loaded.set()
        if self._term:
            self._term.stop()
        return self._task

    async def _run(self) -> None:
        while not self._stopping:
            try:
                await self._serve_one_term()
            except Deposed:
                if not self._stopping:
                    logger.warning("Another writer has namespace %s, or its log was rewound", self.name)
            except psycopg.errors.DiskFull as error:
                await self._pause("The database's disk is full.", str(error).strip())
            except psycopg.Error as error:
                await self._pause("The server has lost its database.", str(error).strip())
            except Exception:
                logger.exception("The writer of namespace %s failed", self.name)
                await self._pause("The namespace's writer has failed, and is starting again.", "")
        self._turn_away(self._trouble)

    async def _serve_one_term(self) -> None:
        head = await namespaces.take_over(self._database, self.id, self._server)
        if head is None:
            self._on_unseated()
            self._trouble = MOVING
            return await self._pause(MOVING, "")
        if head.position and await projections.are_missing(self._database, self.id):
            self.loaded.set()
            return await self._pause("Its projections are missing: run `turnkeeper replay --rebuild`.", "")
        # After a restore, what this process remembers may be ahead of both the log and the clock.
        head = replace(head, serial=max(head.serial, self._serial))
        term = Term(self._database, self.id, self.name, head, self._backlog, self._committed)
        try:
            await self._serve(term)
        except (Deposed, psycopg.Error):
            raise
        except Exception:
            await term.require_head()
            raise

    async def _serve(self, term: Term) -> None:
        await term.load()
        if self._stopping:
            return
        if self._trouble:
            logger.warning("Namespace %s is served again", self.name)
        self._term, self._trouble = term, ""
        self.loaded.set()
        try:
            await term.serve()
        except Tainted as tainted:
            term.unanswered.difference_update(tainted.others)
            self._backlog.put_back(tainted.others)
        finally:
            self._term, self._serial = None, term.state.serial
            refusal = try_again(
                pb.REASON_UNAVAILABLE, self._trouble or "The namespace's writer is reloading."
            )
            for call in term.unanswered:
                call.reply(call, refusal.proto)

    async def _pause(self, trouble: str, detail: str) -> None:
        if not self._trouble:
            logger.warning("Namespace %s: %s %s", self.name, trouble, detail)
            self._trouble = trouble
        self._turn_away(self._trouble)
        await asyncio.sleep(_RETRY_SECONDS)

    def _turn_away(self, trouble: str) -> None:
        refusal = try_again(pb.REASON_UNAVAILABLE, trouble)
        for call in self._backlog.take_all():
            call.reply(call, refusal.proto)
