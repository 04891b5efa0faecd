"""`effect` and `resolve`: a command that must not be repeated blindly."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
from typing import Any

import click

from turnkeeper import Body, BodyMissing, Effect, NotDone
from turnkeeper._bodies import MAX_BODY_BYTES
from turnkeeper.cli.invocation import FAILED, command, connect, current_run, read_body, shell_status
from turnkeeper.cli.terminal import how_to_resolve, print_body, print_json, say, show
from turnkeeper.v1 import keeper_pb2


class _CommandFailed(Exception):
    pass


@command()
@click.argument("key")
@click.argument("cmd", nargs=-1, required=True, metavar="-- CMD...")
@click.option("--target", default="", help="What CMD mutates. It is held for the rest of the run.")
@click.option("--scope", type=click.Choice(["dispatch", "target"]), default="dispatch", help="Who owns KEY.")
@click.option("--idempotent", is_flag=True, help="CMD is safe to repeat when its outcome is unknown.")
@click.option("--digest", help="What makes two tries the same action. Default: CMD's arguments.")
@click.option(
    "--not-done-status",
    type=int,
    multiple=True,
    metavar="N",
    help="A status by which CMD surely did nothing.",
)
def effect(
    key: str,
    cmd: tuple[str, ...],
    digest: str | None,
    not_done_status: tuple[int, ...],
    as_json: bool,
    **how: Any,
) -> int:
    """Run CMD once under KEY; later, print its stored stdout.

    If CMD fails, the effect is unknown, and is refused until `turnkeeper resolve` says what happened.
    CMD gets TURNKEEPER_IDEMPOTENCY_KEY and, with --target, TURNKEEPER_FENCE.
    """
    began: list[Effect] = []

    def perform(begun: Effect) -> Body | bytes:
        began.append(begun)
        status, output = _execute(cmd, begun, echo=not as_json)
        if status:
            failure = NotDone if status in not_done_status else _CommandFailed
            raise failure(f"{cmd[0]} exited with status {status}.")
        return output if len(output) > MAX_BODY_BYTES else Body.of(output, "")

    fingerprint = hashlib.sha256(b"\0".join(map(os.fsencode, cmd if digest is None else [digest]))).digest()
    try:
        output = current_run().effect(key, perform, digest=fingerprint, **how)
    except NotDone as failure:
        say(f"{failure} The effect did not happen, and may be tried again.")
        return FAILED
    except _CommandFailed as failure:
        say(f"{failure} The effect is unknown. {how_to_resolve(began[0].id)}")
        return FAILED
    if as_json:
        answer = began[0].proto if began else keeper_pb2.BeginEffectResponse(verdict=keeper_pb2.VERDICT_DONE)
        answer.output.CopyFrom(output.proto)
        print_json(answer)
    elif not began:
        try:
            print_body(output.data)
        except BodyMissing as missing:
            say(f"The effect has happened, and was not repeated. {missing}")
            return FAILED
    return 0


def _execute(cmd: tuple[str, ...], begun: Effect, echo: bool) -> tuple[int, bytes]:
    environment = os.environ | {"TURNKEEPER_IDEMPOTENCY_KEY": begun.idempotency_key}
    environment.pop("TURNKEEPER_FENCE", None)
    if begun.fence:
        environment["TURNKEEPER_FENCE"] = str(begun.fence)
    try:
        process = subprocess.Popen(cmd, stdout=subprocess.PIPE, env=environment, bufsize=0)
    except OSError as error:
        raise NotDone(f"Cannot run {cmd[0]}: {error.strerror}.") from None
    kept = bytearray()
    with process:
        assert process.stdout
        while chunk := process.stdout.read(1 << 16):
            kept += chunk[: MAX_BODY_BYTES + 1 - len(kept)]
            try:
                while echo and chunk:
                    chunk = chunk[os.write(sys.stdout.fileno(), chunk) :]
            except BrokenPipeError:  # A reader that left, such as `head`, must not make the effect unknown.
                echo = False
    return shell_status(process.returncode), bytes(kept)


@command()
@click.argument("effect_id", metavar="ID|KEY")
@click.argument("state", type=click.Choice(["succeeded", "failed"]))
@click.option("--output", default="", metavar="BODY", help="What later tries print. - reads stdin.")
def resolve(effect_id: str, state: Any, output: str, as_json: bool) -> None:
    """Say what became of an unknown effect.

    After `succeeded` it is not run again. After `failed` it may be. `turnkeeper ps` lists the ids.
    """
    resolved = connect().resolve(effect_id, state, read_body(output))
    if as_json:
        print_json(keeper_pb2.ResolveEffectResponse(effect=resolved.proto))
    else:
        show(f"{resolved.id} {resolved.state}")
