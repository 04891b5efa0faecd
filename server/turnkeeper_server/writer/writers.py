"""This server's writers. It beats, reads the roll, and runs a writer for each namespace that is its own."""

import asyncio
import contextlib
import logging
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from hashlib import sha256

import psutil
import psycopg

from ..store import namespaces, servers
from ..store.database import Database
from ..store.servers import SILENCE_SECONDS, Roll, Seat, Server
from . import placement
from .writer import MOVING, STOPPING, Writer

logger = logging.getLogger(__name__)

# A writer uses at most two at a time: one commits while the other fetches.
_CONNECTIONS = 16
_BEAT_SECONDS = 0.5
_LONE_BEAT_SECONDS = 1.0
_HURRIED_BEAT_SECONDS = 0.1
# After this long a gap in its own beats, a server gives the others as long to be heard again.
_GAP_SECONDS = 1.75
_STOP_SECONDS = 5.0


class Writers(dict[str, Writer]):
    def __init__(self, url: str) -> None:
        self._database = Database(url, _CONNECTIONS)
        # Beats have a connection of their own, so that load is never taken for death.
        self.roll_database = Database(url, 1, "turnkeeper-roll")
        # Shown to the other servers when forwarding.
        self.secret = secrets.token_urlsafe(32)
        hash = sha256(self.secret.encode()).hexdigest()
        self.me = Server(secrets.token_hex(8), "", socket.gethostname(), os.getpid(), hash)
        self.roll = Roll({}, {}, "")
        # Told after each beat, with the namespaces whose writer has changed.
        self.on_beat: Callable[[set[str]], Awaitable[None]] | None = None
        self._beaten_at = self._answered_at = self._patient_until = 0.0
        self._one_beat = asyncio.Lock()
        self._hurry = asyncio.Event()
        self._beating: asyncio.Task[None] | None = None
        self._retiring: set[asyncio.Task[None]] = set()

    @property
    def silent(self) -> bool:
        """Postgres has not heard from this server for so long that others take it for dead."""
        return time.monotonic() - self._beaten_at > SILENCE_SECONDS

    @property
    def behind(self) -> bool:
        """Other servers may have changed keys and namespaces without waiting for this one."""
        return bool(self.roll.others) and self.silent

    def server_of(self, name: str) -> Server | None:
        seat = self.roll.seats.get(name)
        return seat and (self.me if seat.writer == self.me.id else self.roll.others.get(seat.writer))

    async def start(self, address: str) -> None:
        self.me.address = address
        await self.create(namespaces.DEFAULT)
        self._beating = asyncio.create_task(self._keep_beating())

    async def create(self, name: str) -> Writer | None:
        """Makes the namespace if need be. Returns its writer, if that is here."""
        await namespaces.create(self._database, name)
        await self.spread_word()
        return self.get(name)

    async def spread_word(self) -> None:
        """Returns once every live server has acted on what was committed before this call."""
        joining = not self.me.beats
        # A caller that goes must not take a beat with it, half done.
        await asyncio.shield(self._beat())
        # One beat may be under way, the next reads the news, and the third says that it was acted on.
        awaited = {} if joining else {id: other.beats + 3 for id, other in self.roll.others.items()}
        while any(other.beats < awaited.get(id, 0) for id, other in self.roll.others.items()):
            await asyncio.sleep(_HURRIED_BEAT_SECONDS)

    def hurry(self) -> None:
        """There is a sign that the roll is out of date."""
        self._hurry.set()

    async def stop(self) -> None:
        """Hands the namespaces over. If Postgres does not answer, the others take them in time."""
        self.me.stopping = True
        self.hurry()
        self._retire(*self)
        leaving = asyncio.create_task(self._leave())
        await asyncio.wait([leaving], timeout=_STOP_SECONDS)
        for database in (self._database, self.roll_database):
            await database.shut()
        await leaving

    async def _leave(self) -> None:
        await asyncio.gather(*self._retiring, *filter(None, [self._beating]))
        with contextlib.suppress(psycopg.Error):
            if self.me.beats:
                await self._beat()
                await servers.remove(self.roll_database, [self.me.id])

    async def _keep_beating(self) -> None:
        loop, lost = asyncio.get_running_loop(), False
        while True:
            alarm = loop.call_later(
                _BEAT_SECONDS if self.roll.others or lost else _LONE_BEAT_SECONDS, self.hurry
            )
            await self._hurry.wait()
            alarm.cancel()
            if (early := self._beaten_at + _HURRIED_BEAT_SECONDS - time.monotonic()) > 0 or lost:
                await asyncio.sleep(_HURRIED_BEAT_SECONDS if lost else early)
            self._hurry.clear()
            if self.me.stopping:
                return
            try:
                await self._beat()
                if lost:
                    logger.warning("The database answers again")
                lost = False
            except psycopg.Error as error:
                if not lost:
                    logger.warning("The database does not answer: %s", str(error).strip())
                lost = True
            except Exception:
                logger.exception("A beat failed")

    async def _beat(self) -> None:
        async with self._one_beat:
            if not self.me.beats:
                await self._bury_predecessors()
            began = time.monotonic()
            roll = await servers.beat(self.roll_database, self.me)
            now = time.monotonic()
            if self.me.beats and now - self._answered_at > _GAP_SECONDS:
                self._patient_until = now + _GAP_SECONDS
            self._answered_at = now
            await self._move(roll, patient=now < self._patient_until)
            moved = {name for name, _ in roll.seats.items() ^ self.roll.seats.items()}
            self.roll = roll
            self._follow(roll)
            if self.on_beat:
                await self.on_beat(moved)
            self._beaten_at = began
            self.me.beats += 1

    async def _bury_predecessors(self) -> None:
        """A server that is started again need not wait out its own silence."""
        dead = [
            id
            for id, address, pid in await servers.neighbours(self.roll_database, self.me)
            if address == self.me.address or not psutil.pid_exists(pid)
        ]
        await servers.remove(self.roll_database, dead)

    async def _move(self, roll: Roll, patient: bool) -> None:
        """Gives away what this server should not write, and seats what no live server does."""
        takers = [server.id for server in (self.me, *roll.others.values()) if not server.stopping]
        writers = {name: seat.writer for name, seat in roll.seats.items()}
        for name, taker in placement.moves(writers, takers).items():
            id, writer = roll.seats[name]
            if writer in roll.others or (
                patient and writer and not (self.me.stopping and writer == self.me.id)
            ):
                continue
            self._retire(name)
            if await namespaces.seat(self.roll_database, id, writer, taker):
                roll.seats[name] = Seat(id, taker)
                if writer not in ("", self.me.id) and self.me.beats:
                    logger.warning("Namespace %s has a new writer, because its last fell silent", name)
            else:
                self.hurry()

    def _follow(self, roll: Roll) -> None:
        mine = {name: seat.id for name, seat in roll.seats.items() if seat.writer == self.me.id}
        self._retire(*(name for name, writer in self.items() if mine.get(name) != writer.id))
        for name, id in mine.items():
            if name not in self and not self.me.stopping:
                self[name] = Writer(self._database, id, name, self.me.id, self.hurry)

    def _retire(self, *names: str) -> None:
        for name in names:
            if writer := self.pop(name, None):
                self._retiring.add(task := writer.stop(STOPPING if self.me.stopping else MOVING))
                task.add_done_callback(self._retiring.discard)
