"""The rows of the state. Only `evolve` changes them, and they are stored as they are: the projections.

A row is stored as an array of its fields. So add fields only at the end, with a default for the rows that
are stored already.
"""

from msgspec import Struct

from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev

PENDING = pb.DISPATCH_STATE_PENDING
RUNNING = pb.DISPATCH_STATE_RUNNING
WAITING = pb.DISPATCH_STATE_WAITING
COMPLETED = pb.DISPATCH_STATE_COMPLETED
STALLED = pb.DISPATCH_STATE_STALLED
FAILED = pb.DISPATCH_STATE_FAILED
CANCELLED = pb.DISPATCH_STATE_CANCELLED

# Where a body is stored, and its size.
BodyRef = tuple[int, int]

PolicyValues = dict[str, bool | int | float | str]


class Row(Struct, array_like=True, gc=False):
    def is_open(self) -> bool:
        """Whether the store should be able to list it without reading history."""
        return False

    def refers_to(self) -> tuple[str, ...]:
        """The keys of the rows that whoever reads this one will read next."""
        return ()


class Agent(Row):
    name: str
    operator: PolicyValues = {}
    declared: PolicyValues = {}

    def is_open(self) -> bool:
        return True


class Session(Row):
    id: str
    agent: str
    kind: int
    name: str
    origin: int
    made_by: str
    opened_at: int
    parent: str = ""
    depth: int = 0
    lineage: tuple[str, ...] = ()
    closed_at: int = 0
    # Its last dispatch that ran, if that did not complete. A resume inherits its effects.
    unsuccessful: str = ""


class Run(Struct, array_like=True, gc=False):
    id: str
    lease: str
    lease_seconds: float
    worker: str
    attempts: int
    started_at: int
    end: int = 0
    ended_at: int = 0
    attempt: int = 1
    wake: int = 0
    timeout_seconds: float = 0.0
    outcomes: tuple[str, ...] = ()
    stop_reason: str = ""


class Dispatch(Row):
    id: str
    session: str
    agent: str
    state: int
    stored_at: int
    work: bytes
    body: BodyRef | None
    body_digest: bytes
    lane: str
    trace_id: str
    key: str = ""
    key_ttl_seconds: float = 0.0

    # Its live run, or its last.
    run: Run | None = None
    started_at: int = 0
    delivered_at: int = 0
    path: int = 0
    consumed_at: int = 0
    answered_at: int = 0
    result: BodyRef | None = None

    # Provenance, as stamped.
    origin: int = 0
    key_name: str = ""
    source_agent: str = ""
    source_session: str = ""
    source_run: str = ""
    cause: str = ""
    root: str = ""
    stamped_hops: int = 0
    declared_channel: str = ""
    declared_tool: str = ""

    labels: dict[str, str] | None = None
    targets: tuple[str, ...] = ()
    expect: tuple[str, ...] = ()
    announce_to: tuple[str, ...] = ()
    outcome_state: int = 0
    trace_started_at: int = 0
    child: bool = False
    depth: int = 0
    lineage: tuple[str, ...] = ()
    content_digest: bytes = b""
    # Set for an entered dispatch.
    lease: str = ""
    lease_seconds: float = 0.0
    replaces: tuple[str, ...] = ()
    inherits: tuple[str, ...] = ()
    heir: str = ""

    # What holds it aside.
    after: str = ""
    parked: bool = False
    report_to: str = ""

    steer: bool = False
    offered_to: str = ""
    host: str = ""

    hops: int = 0
    wakes: int = 0
    # Since its last wake: the runs that ended unfinished, those of them that used up an attempt,
    # and whether any was lost.
    tries: int = 0
    spent: int = 0
    was_lost: bool = False
    backoff_seconds: float = 0.0
    wake_on_first: bool = False
    # The last run that Complete ended, which tells a retry of that call from a late result.
    returned_run: str = ""
    progress_count: int = 0
    # Other dispatches' effects that it began again or was answered with.
    adopted: tuple[str, ...] = ()
    subscribers: tuple[str, ...] = ()
    notices: tuple[ev.Notice, ...] = ()

    reason: str = ""
    ended_by: str = ""
    quiet: bool = False

    @property
    def finished(self) -> bool:
        return self.state >= COMPLETED

    @property
    def live_run(self) -> Run | None:
        """Its run while that holds its claims, which a stopped run still does."""
        run = self.run
        return None if run is None or run.end else run

    def is_open(self) -> bool:
        return self.state < COMPLETED or not (self.run is None or self.run.end)

    def refers_to(self) -> tuple[str, ...]:
        return ("session:" + self.session,)


class Subscription(Row):
    """A dispatch's call of another, and the way by which that one's outcome reaches it."""

    caller: str
    callee: str
    position: int
    reply: int
    blocking: bool = False
    owned: bool = False
    content_digest: bytes = b""
    steer_reply: bool = False
    exchanges: int = 0
    # The last run that made this call or was handed it, and that run's wake.
    run: str = ""
    wake: int = 0
    route: int = 0
    reason: str = ""
    for_receipt: bool = False

    def terms(self) -> ev.Subscribed:
        """The event that would leave it as it is."""
        return ev.Subscribed(
            dispatch=self.caller,
            callee=self.callee,
            reply=self.reply,
            blocking=self.blocking,
            for_receipt=self.for_receipt,
            owned=self.owned,
            steer_reply=self.steer_reply,
            exchanges=self.exchanges,
        )


class Effect(Row):
    id: str
    agent: str
    state: int
    serial: int
    run: str
    begun_at: int
    request_id: str = ""
    target: str = ""
    digest: bytes = b""
    attempt: int = 1
    ended_at: int = 0
    output: BodyRef | None = None

    @property
    def key(self) -> str:
        return self.id.partition("/")[2]

    def is_open(self) -> bool:
        return self.state == pb.EFFECT_STATE_UNKNOWN


class Target(Row):
    name: str
    held: bool
    # Its holder, or its last.
    run: str
    agent: str
    fence: int
    previous_run: str = ""
    previous_agent: str = ""
    lenders: tuple[str, ...] = ()
    # Effects begun under this hold that nobody has reported on.
    unreported: tuple[str, ...] = ()
    closed_at: int = 0
    closed_seconds: float = 0.0

    def is_open(self) -> bool:
        return self.held


class TargetRule(Row):
    pattern: str
    agents: tuple[str, ...]
    removed: bool = False

    def is_open(self) -> bool:
        return not self.removed


class Address(Row):
    """Finds the newest session of a pair or a name."""

    session: str

    def refers_to(self) -> tuple[str, ...]:
        return ("session:" + self.session,)


class Pointer(Row):
    """Finds a dispatch by its work key, or an effect by its target and key."""

    dispatch: str
    effect: str = ""

    def refers_to(self) -> tuple[str, ...]:
        return ("dispatch:" + self.dispatch,)


class Request(Row):
    """The dispatch with which a request id was answered."""

    dispatch: str
    digest: bytes
    at: int

    def refers_to(self) -> tuple[str, ...]:
        return ("dispatch:" + self.dispatch,)
