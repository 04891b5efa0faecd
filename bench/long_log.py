"""A long log, made quickly: guarded turns go straight through the core and into the store."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from hashlib import sha1
from pathlib import Path
from typing import Any

from bench.processes import scratch_folder
from bench.server import Server
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb
from turnkeeper.v1.forensics_pb2 import WhyRequest
from turnkeeper_server.core import machine
from turnkeeper_server.core.settle import settle
from turnkeeper_server.core.state import Caller, State, Ticket
from turnkeeper_server.core.tables import Cold
from turnkeeper_server.embedded import EmbeddedPostgres
from turnkeeper_server.store import namespaces, schema
from turnkeeper_server.store.commits import Commit
from turnkeeper_server.store.database import Database

AGENTS = 256
# One turn in this many is on a ticket: it has a label and a target, and a gate notes its commit.
TICKET_EVERY = 50

_CALLER = Caller("local", "operator")
_BODY, _RESULT = pb.Body(data=b"x" * 256), pb.Body(data=b"done")


def commit_of(turn: int) -> str:
    return sha1(b"commit %d" % turn).hexdigest()


def key_of(turn: int) -> str:
    return "job-" + sha1(b"key %d" % turn).hexdigest()[:12]


def ticket_of(turn: int) -> str:
    return f"OPS-{turn // TICKET_EVERY}"


def make(url: str, events: int) -> None:
    """Fills the empty `default` namespace of a database on which no server runs."""
    schema.migrate(url)
    asyncio.run(_make(Database(url, 1), events))


async def _make(database: Database, events: int) -> None:
    await namespaces.create(database, namespaces.DEFAULT)
    [(id,)] = await database.query("select id from turnkeeper.namespaces")
    head = await namespaces.take_over(database, id, "")
    assert head and not head.position
    state = State(namespaces.DEFAULT, head.secret, 0, 0)
    machine.start(state, time.time_ns() // 1000, 0.0)
    writing: asyncio.Task[None] | None = None

    async def batch(calls: Iterable[tuple[str, Any]]) -> list[Any]:
        nonlocal writing
        answers = _decide(state, calls)
        commit = Commit(id, head.epoch, state.position, state.events, state.new_bodies, state.take_changes())
        state.events, state.new_bodies = [], {}
        if writing:
            await writing
        writing = asyncio.create_task(commit.write(database))
        await asyncio.sleep(0)
        return answers

    lease = api.Lease(
        id="lease", agents=[api.Offer(agent=f"agent-{n}") for n in range(AGENTS)], worker="bench"
    )
    await batch([("Renew", api.RenewRequest(lease=lease))])
    done = 0
    while state.position < events:
        turns = range(done, done := done + AGENTS)
        poll = ("Poll", api.PollRequest(lease=api.Lease(id="lease")))
        runs = (await batch([poll, *map(_send, turns)]))[-1].orders.runs
        begun = await batch(("BeginEffect", api.BeginEffectRequest(token=r.token, key="act")) for r in runs)
        await batch(call for each in zip(turns, runs, begun, strict=True) for call in _finish(*each))
        state.bodies.clear()
        state.evict(AGENTS)
    await batch(())
    assert writing
    await writing
    await database.close()


def _decide(state: State, calls: Iterable[tuple[str, Any]]) -> list[Any]:
    machine.advance(state, time.time_ns() // 1000, 0.0)
    for name, request in calls:
        command, ticket = machine.COMMANDS[name], Ticket(_CALLER)
        request = command.prepare(_CALLER, request) if command.prepare else request
        cold: list[str] = []
        if command.hints:
            command.hints(state, ticket, request, cold)
        # No key is used twice and the sessions stay in memory, so what is cold does not exist.
        state.install(cold, [])
        machine.execute(state, ticket, command.decide, request)
        try:
            settle(state)
        except Cold as missing:
            state.install(missing.keys, [])
            settle(state)
    machine.flush(state)
    answers, state.answers = [answer for _, answer in state.answers], []
    assert not any(isinstance(answer, pb.Refusal) for answer in answers), answers
    return answers


def _send(turn: int) -> tuple[str, Any]:
    work = pb.Work(agent=f"agent-{turn % AGENTS}", key=key_of(turn), body=_BODY)
    if turn % TICKET_EVERY == 0:
        work.labels["ticket"] = ticket_of(turn)
        work.targets.append("jira:" + ticket_of(turn))
    return "Send", api.SendRequest(work=work, call=api.Call(request_id=f"bench-{turn}"))


def _finish(turn: int, run: pb.Run, begun: api.BeginEffectResponse) -> Iterable[tuple[str, Any]]:
    if turn % TICKET_EVERY == 0:
        yield "Note", api.NoteRequest(token=run.token, what="git.move", labels={"commit": commit_of(turn)})
    report = api.EffectReport(effect=begun.effect, state=pb.EFFECT_STATE_SUCCEEDED, output=_RESULT)
    yield "Complete", api.CompleteRequest(token=run.token, body=_RESULT, effects=[report])


def wait_for_index(server: Server) -> None:
    """A server that had written this log itself would have made the index of names on the way."""
    with server.connect_sync() as keeper:
        while keeper.call(WhyRequest(text="is it indexed")).unsearched:
            time.sleep(1)


@contextmanager
def in_home(kept: Path | None, events: int) -> Iterator[Path]:
    """A home with such a log: a scratch one, or `kept`, where it is made unless a server has run there."""
    with nullcontext(kept) if kept else scratch_folder() as home:
        if not (home / "key").exists():
            with EmbeddedPostgres(home) as postgres:
                make(postgres.url, events)
        yield home
