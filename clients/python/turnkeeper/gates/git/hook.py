"""What the hook runs while git has the refs locked. Its time goes into imports, so they are few."""

from __future__ import annotations

import gc
import os
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

gc.disable()

import turnkeeper  # noqa: E402
from turnkeeper.gates.git.backlog import Backlog  # noqa: E402
from turnkeeper.gates.git.repository import Move, Repository, printable  # noqa: E402
from turnkeeper.gates.refusals import PATIENCE_SECONDS, SILENCE_SECONDS, GateRefused, silence  # noqa: E402

if TYPE_CHECKING:
    from turnkeeper import sync

_NO_TOKEN = """Only a run that holds this repository may move {ref}, and TURNKEEPER_TOKEN is not set.
An agent must stop here: it has to be started by `turnkeeper work` or `turnkeeper run`.
A person can go ahead, and is logged: turnkeeper gate git pass -- git ..."""


def guard(repository: Repository, moves: list[Move], token: str, person: str) -> None:
    """Raises `GateRefused` unless the moves may be made."""
    target, backlog = repository.target, Backlog(repository.common)
    keeper = turnkeeper.sync.connect(
        token="", patience=PATIENCE_SECONDS, connect_timeout=PATIENCE_SECONDS / 2
    )
    try:
        if token:
            _as_run(keeper.adopt(token), target, moves)
        elif person:
            _as_person(keeper, backlog, target, moves, person)
        else:
            raise GateRefused("NO_TOKEN", _NO_TOKEN.format(ref=printable(moves[0].ref)), target)
    except (turnkeeper.Refused, GateRefused) as error:
        refusal = error if isinstance(error, GateRefused) else GateRefused.of(error, target)
        if not refusal.logged:
            backlog.add(
                f"git.refused.{refusal.reason.lower()}", refusal.target, _labels(moves[0]), refused=True
            )
        if refusal.reason != "UNAVAILABLE":
            _catch_up(keeper, backlog)
        raise refusal from None
    if token:
        _catch_up(keeper, backlog)


def _as_run(run: sync.AdoptedRun, target: str, moves: list[Move]) -> None:
    # An effect, so that it meets an `expect` and later attempts are told. The same move may be made twice.
    effect = run.begin_effect(f"git {moves[0].new[:12] or 'delete'} {os.urandom(6).hex()}", target=target)
    for move in moves:
        _be_patient()
        run.note("git.move", target=target, labels=_labels(move))
    run.finish_effect(effect, "succeeded", "\n".join(f"{printable(m.ref)} {m.new}" for m in moves[:100]))


def _as_person(keeper: sync.Keeper, backlog: Backlog, target: str, moves: list[Move], person: str) -> None:
    from turnkeeper.v1.admin_pb2 import ROLE_OPERATOR, ROLE_USER, GetCallerRequest

    passes = [_labels(move) | {"person": printable(person)[:100]} for move in moves]
    try:
        key = keeper.call(GetCallerRequest()).key
        if key.role not in (ROLE_USER, ROLE_OPERATOR):
            raise GateRefused(
                "NOT_A_PERSON", f"The pass takes a person's key, and {key.name!r} is none.", target
            )
        while passes:
            _be_patient()
            keeper.note("git.pass", target=target, labels=passes[0])
            del passes[0]
    except turnkeeper.Unavailable:
        for labels in passes:
            backlog.add("git.pass", target, labels | {"made_at": time.strftime("%FT%TZ", time.gmtime())})
        _say("No server answers. Your pass will be logged when this gate next reaches one.")
    else:
        _catch_up(keeper, backlog)


def _catch_up(keeper: sync.Keeper, backlog: Backlog) -> None:
    with suppress(turnkeeper.Refused):
        for note in backlog.drain():
            _be_patient()
            with suppress(turnkeeper.Invalid, turnkeeper.TooLarge):  # It must not hold up the rest.
                keeper.note(**note)


def _labels(move: Move) -> dict[str, str]:
    labels = {"ref": move.ref, "commit": move.new, "previous": move.old}
    return {name: printable(value)[:128] for name, value in labels.items() if value}


def _be_patient() -> None:
    """A frozen server must not keep the refs locked."""

    def give_up(*_: object) -> NoReturn:
        raise silence()

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, SILENCE_SECONDS)


def _say(text: str) -> None:
    print("turnkeeper:", text.replace("\n", "\n  "), file=sys.stderr, flush=True)


def main() -> int:
    try:
        repository = Repository(common=sys.argv[1])
        if moves := repository.moves(os.fsdecode(sys.stdin.buffer.read())):
            token, person = (os.environ.get(f"TURNKEEPER_{name}", "").strip() for name in ("TOKEN", "PERSON"))
            _be_patient()
            guard(repository, moves, token, person)
    except (turnkeeper.TurnkeeperError, OSError) as error:
        _say(str(error))
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # Tearing gRPC down takes longer than the calls.
