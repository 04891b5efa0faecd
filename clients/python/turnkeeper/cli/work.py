"""`work`: any command as an agent's handler."""

from __future__ import annotations

import logging
import os
import signal
import sys
import tempfile
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from turnkeeper import Body, Stopped, prompts
from turnkeeper._bodies import MAX_BODY_BYTES
from turnkeeper.cli.invocation import COUNT, command, connect
from turnkeeper.cli.policy import policy_options
from turnkeeper.cli.supervision import Supervised, require_program
from turnkeeper.cli.terminal import print_json, say
from turnkeeper.v1 import types_pb2

if TYPE_CHECKING:
    from turnkeeper import sync

_ERROR_TAIL_BYTES = 4096
_RETRY_STATUS = 75  # EX_TEMPFAIL


@command()
@click.argument("agent")
@click.argument("cmd", nargs=-1, required=True, metavar="-- CMD...")
@click.option(
    "--raw", is_flag=True, help="Give CMD only bodies, with no headers that say where they are from."
)
@click.option("--capacity", type=COUNT, default=0, metavar="N", help="Runs at once in this worker.")
@policy_options
def work(agent: str, cmd: tuple[str, ...], raw: bool, capacity: int, as_json: bool, **policy: Any) -> None:
    """Serve AGENT by running CMD for each message.

    CMD reads the message on stdin, and its stdout is the result. A status other than 0 fails the
    dispatch; 75 asks for another attempt. Nobody knows what a lost CMD did, so --attempts defaults to 1.
    """
    require_program(cmd)
    logging.basicConfig(format="turnkeeper: %(message)s")
    if policy["attempts"] is None:
        policy["attempts"] = 1
    worker = connect(waits=True, token="").worker(capacity)
    worker.agent(agent, **policy)(lambda run: _handle(run, cmd, raw, as_json))
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), worker:
        say(f"Serving {agent}. Stop with Ctrl-C.")
        worker.stopped()


def _handle(run: sync.Run, cmd: tuple[str, ...], raw: bool, as_json: bool) -> None:
    stdout, stderr = bytearray(), bytearray()

    def keep_result(chunk: bytes) -> None:
        stdout.extend(chunk[: MAX_BODY_BYTES + 1 - len(stdout)])

    def pass_on_errors(chunk: bytes) -> None:
        stderr[:] = (stderr + chunk)[-_ERROR_TAIL_BYTES:]
        with suppress(OSError):
            os.write(sys.stderr.fileno(), chunk)

    steers = run.steers()
    try:
        with tempfile.TemporaryFile() as stdin:
            stdin.write(prompts.render_bytes(run.proto, steers=[steer.proto for steer in steers], raw=raw))
            stdin.seek(0)
            if steers:
                run.acknowledge(*steers)
            with Supervised(run, cmd, stdin) as process:
                status = process.wait(keep_result, pass_on_errors)
        if status:
            tail = (stderr or stdout[-_ERROR_TAIL_BYTES:]).decode(errors="replace").strip()
            state = run.fail(
                f"{cmd[0]} exited with status {status}.\n{tail}".strip(), retry=status == _RETRY_STATUS
            )
        elif len(stdout) > MAX_BODY_BYTES:
            state = run.fail(f"{cmd[0]} printed more than 1 MiB, which is the limit of a result.")
        else:
            state = run.complete(Body.of(stdout, ""))
    except Stopped as stopped:
        say(f"Run {run.id} was stopped. {stopped}")
        raise
    with suppress(OSError):
        if as_json:
            state_number = types_pb2.DispatchState.Value(f"DISPATCH_STATE_{state.upper()}")
            print_json(
                types_pb2.Receipt(
                    dispatch=run.dispatch, session=run.session, agent=run.agent, state=state_number
                )
            )
        else:
            say(f"{run.dispatch} {state}")
