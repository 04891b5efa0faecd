"""One namespace as its writer knows it: the projection, and what is volatile around it."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from google.protobuf.message import Message
from msgspec import Struct

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import limits
from .evolve import EVOLVE, Projection
from .live import Index
from .queues import Claim, Queues
from .refusals import Repeats
from .rows import Subscription
from .timers import Action, Timer, Timers
from .tokens import Tokens


@dataclass(frozen=True, slots=True)
class Caller:
    """Whoever the API let in."""

    key_name: str
    # `operator`, `user`, `worker`, `reader`, or `run` for one who has only a token.
    role: str
    # The only agents that this key may serve or call as. Empty means any.
    agents: frozenset[str] = frozenset()
    # The token that was the bearer.
    token: str = ""


class Suspended(Protocol):
    """A call that is answered later."""

    def abandon(self) -> None:
        """Its caller has gone."""


class _Answering(Struct, eq=False, kw_only=True):
    # Bytes of bodies that its answer can still take.
    room: int = 0
    suspended: Suspended | None = None


class Ticket(_Answering):
    """One call, from its arrival to its answer."""

    caller: Caller


class Watcher(Protocol):
    def look(self) -> None:
        """What it waits for may have happened."""


@dataclass(slots=True, eq=False)
class Lease:
    id: str
    term: float
    deadline: float
    renewed_at: int = 0
    # The request that described it. Empty while it is known only from the runs that it covers.
    description: bytes = b""
    worker: str = ""
    capacity: int = 0
    # Its agents, each with the attempts that this worker declared, or 0.
    agents: dict[str, int] = field(default_factory=dict)
    timer: Timer | None = None
    # Whether it was renewed since the server was last away, and when that was while it still counts.
    heard: bool = True
    outage: float | None = None
    polls: dict[Ticket, Timer] = field(default_factory=dict)
    # Agents for which it was passed over for lack of room.
    missed: OrderedDict[str, None] = field(default_factory=OrderedDict)
    # Not yet handed over: grants by run id, each with whether it never was; other orders as (kind, run,
    # item).
    grants: dict[str, bool] = field(default_factory=dict)
    mail: dict[tuple[str, str, str], None] = field(default_factory=dict)


@dataclass(slots=True)
class Activity:
    """What is known of a live run and is not logged."""

    progress: str = ""
    progress_at: int = 0
    progress_count: int = 0
    active_at: int = 0
    timeout: Timer | None = None
    # By effect and attempt: when, on the monotonic clock, it was first seen to keep a hold from passing.
    open_since: dict[tuple[str, int], float] = field(default_factory=dict)
    # By content digest, the dispatch's calls that this run may still be folded into.
    repeatable: dict[bytes, deque[Subscription]] | None = None


class DoneWith(NamedTuple):
    """The keys of the rows that one batch is done with."""

    requests: list[str]
    dispatches: list[str]


class State(Projection):
    def __init__(self, namespace: str, secret: bytes, position: int, serial: int) -> None:
        super().__init__(position, serial)
        self.namespace = namespace
        self.tokens = Tokens(namespace, secret)
        # Microseconds on the wall clock, for events; seconds on the monotonic clock, for timers.
        self.now = 0
        self.clock = 0.0
        self.loaded_at = 0
        self.timers = Timers()
        self.repeats = Repeats()

        # What the writer takes away.
        self.events: list[ev.Event] = []
        self.new_bodies: dict[int, limits.Body] = {}
        self.answers: list[tuple[Ticket, Message]] = []
        # Bodies in answers that the writer must fill in from the store.
        self.wanted_bodies: list[pb.Body] = []
        # Recent bodies by position. The writer bounds it.
        self.bodies: dict[int, limits.Body] = {}
        self.done_with, self.done_with_before = DoneWith([], []), DoneWith([], [])

        self.leases: dict[str, Lease] = {}
        # By agent: the leases that serve it, and those of them not known to be without room.
        self.servers: Index[Lease] = Index()
        self.ready: dict[str, OrderedDict[str, Lease]] = {}
        self.activity: dict[str, Activity] = {}
        self.backing_off: set[str] = set()
        self.queues = Queues()
        # How often a dispatch's turn came while younger work held its claims, and the claims kept for it
        # since.
        self.passed: dict[str, int] = {}
        self.reserved: dict[Claim, str] = {}
        # Retried dispatches that wait for a worker with no other such run.
        self.set_apart: dict[str, None] = {}
        # Suspended calls, by the dispatch that they watch and by the run that made them.
        self.watchers: dict[str, dict[Watcher, None]] = {}
        self.deadlock_timer: Timer | None = None

        # What `settle` has yet to look at.
        self.unsettled: deque[ev.Event] = deque()
        self.chores: deque[Action] = deque()
        self.roomy: dict[str, Lease] = {}
        self.freed: dict[Claim, None] = {}
        self.candidates: list[str] = []
        self.stirred: dict[Watcher, None] = {}
        self.with_mail: dict[str, Lease] = {}

    def next_serial(self) -> int:
        """The serial that the next event will have."""
        return self.now if self.now > self.serial else self.serial + 1

    def emit(self, event: ev.Event, body: limits.Body | None = None) -> None:
        """The event is the log's from here on, so its maker must neither change nor emit it again."""
        event.position = position = self.position + 1
        event.at = now = self.now
        event.serial = serial = now if now > self.serial else self.serial + 1
        if body is not None:
            event.body_size = len(body[1])
        EVOLVE[type(event)](self, event)
        self.position, self.serial = position, serial
        if body is not None:
            self.bodies[position] = self.new_bodies[position] = body
        self.events.append(event)
        self.unsettled.append(event)

    def after(self, seconds: float, action: Action) -> Timer:
        return self.timers.at(self.clock + seconds, action)

    def remaining(self, began_at: int, seconds: float) -> float:
        """What is left of a logged period. A clock that has stepped back never lengthens it."""
        return min(seconds, seconds - (self.now - began_at) / 1e6)

    def stir(self, id: str) -> None:
        """Has `settle` look at the calls that watch this dispatch, or were made by this run."""
        if watchers := self.watchers.get(id):
            self.stirred.update(watchers)

    def activity_of(self, run: str) -> Activity:
        return self.activity.get(run) or self.activity.setdefault(run, Activity())
