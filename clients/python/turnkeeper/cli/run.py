"""`run`: wait for an agent's turn and take it with a command, as flock(1) takes a lock."""

from __future__ import annotations

import signal
import threading
from typing import TYPE_CHECKING, Any

import click

from turnkeeper import NotEntered, Stopped
from turnkeeper._endpoint import Endpoint
from turnkeeper.cli.invocation import FAILED, REFUSED, SECONDS, command, connect, token, work_options
from turnkeeper.cli.supervision import Supervised, require_program
from turnkeeper.cli.terminal import print_json, say
from turnkeeper.v1 import keeper_pb2

if TYPE_CHECKING:
    from collections.abc import Callable

    from turnkeeper import sync

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGCONT)


@command()
@click.argument("agent")
@click.argument("cmd", nargs=-1, required=True, metavar="-- CMD...")
@click.option("--session", metavar="NAME|ID", help="The conversation that this turn belongs to.")
@click.option("--child", is_flag=True, help="Enter a new child session.")
@click.option(
    "--lease", "lease_seconds", type=SECONDS, help="How soon the turn is free if this process dies."
)
@click.option("--timeout", type=SECONDS, help="Give up, with status 3, if the turn has not come by then.")
@work_options
def run(agent: str, cmd: tuple[str, ...], as_json: bool, **entry: Any) -> int:
    """Wait for AGENT's turn, then run CMD with a token.

    CMD has this terminal, stdin and stdout, and its exit status is this command's.
    """
    require_program(cmd)
    # Inside a run, the token makes this that run's call, but to be another agent takes a key as well.
    keyed = Endpoint(None, token="")
    has_key = "authorization" in dict(keyed.metadata(keyed.addresses[0]))
    keeper = connect(waits=True, token="" if has_key else None)
    caller = keeper.adopt(token()) if token() else keeper
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that a place in the queue is given up.
    remark = threading.Timer(1, say, [f"Waiting for the turn of {agent}. `turnkeeper ps` shows why."])
    remark.daemon = True
    remark.start()
    try:
        with caller.enter(agent, **entry) as turn:
            remark.cancel()
            status = _supervise(turn, cmd)
            state = turn.fail(f"{cmd[0]} exited with status {status}.") if status else turn.complete()
    except NotEntered as skipped:
        say(f"{cmd[0]} was not run. {skipped}")
        if as_json:
            print_json(keeper_pb2.EnterResponse(receipt=skipped.receipt.proto))
        return 0 if skipped.receipt.state == "completed" else REFUSED
    except Stopped as stopped:
        say(f"The run was stopped. {stopped}")
        return FAILED
    finally:
        remark.cancel()
    if as_json:
        print_json(keeper_pb2.EnterResponse(receipt=keeper.get_dispatch(turn.dispatch).receipt))
    if state == "stalled":
        say(f"{turn.dispatch} stalled: an effect that it was expected to have did not succeed.")
        return FAILED
    return status


def _supervise(turn: sync.Run, cmd: tuple[str, ...]) -> int:
    heeded = [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    early: list[int] = []  # CMD may be running a moment before there is anything to signal it through.
    pass_on: Callable[[int], None] = early.append
    before = [signal.signal(number, lambda number, _: pass_on(number)) for number in heeded]
    try:
        with Supervised(turn, cmd) as process:
            pass_on = process.signal
            for number in early:
                pass_on(number)
            return process.wait()
    finally:
        for number, handler in zip(heeded, before, strict=True):
            signal.signal(number, handler)
