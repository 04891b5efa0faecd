"""What all commands share: `--json`, the connection, exit statuses and arguments."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from turnkeeper import sync
from turnkeeper._bodies import MAX_BODY_BYTES, Body
from turnkeeper._errors import (
    BadSettings,
    BadToken,
    EffectUnknown,
    Refused,
    TooLarge,
    TurnkeeperError,
    Unavailable,
)
from turnkeeper.cli.terminal import print_json, say
from turnkeeper.v1 import types_pb2

if TYPE_CHECKING:
    from collections.abc import Callable

FAILED, MISUSE, REFUSED, NO_SERVER = 1, 2, 3, 4
_INTERRUPTED = 130

# For a command that does not wait: how long to go on with a server that was there, but cannot answer.
PATIENCE_SECONDS = 30.0


def command(**settings: Any) -> Callable[[Callable[..., int | None]], click.Command]:
    """Make a command with `--json` of a function that takes `as_json` and may return an exit status."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def invoke(**arguments: Any) -> None:
            try:
                status = function(**arguments)
            except TurnkeeperError as error:
                status = _explain(error, arguments["as_json"])
            except UnicodeEncodeError as error:
                raise click.UsageError(
                    f"{error.object!a} is not UTF-8. Only a body may be other bytes."
                ) from None
            except KeyboardInterrupt:
                status = _INTERRUPTED
            sys.exit(status)

        made: click.Command = click.command(**settings)(invoke)
        made.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print the proto's JSON."))
        return made

    return decorate


def _explain(error: TurnkeeperError, as_json: bool) -> int:
    if isinstance(error, EffectUnknown):
        error = Refused(str(error), types_pb2.Refusal(message=str(error), ids={"effect": error.effect}))
    if not isinstance(error, Refused):
        say(str(error))
        return MISUSE if isinstance(error, BadSettings) else FAILED
    if as_json:
        print_json(error.proto)
    if isinstance(error, Unavailable):
        say(error.message)
        return NO_SERVER
    say(f"refused ({error.reason}): {error.message}" if error.proto.reason else error.message)
    return REFUSED


def connect(*, waits: bool = False, token: str | None = None) -> sync.Keeper:
    """Connect as the environment says, until the command ends. One that `waits` outlasts any outage."""
    keeper = sync.connect(
        token=token,
        patience=None if waits else PATIENCE_SECONDS,
        connect_timeout=None if os.environ.get("TURNKEEPER_CONNECT_TIMEOUT") else 1,
    )
    return click.get_current_context().with_resource(keeper)


def token() -> str:
    return os.environ.get("TURNKEEPER_TOKEN", "").strip()


def current_run() -> sync.AdoptedRun:
    if not token():
        raise BadToken("TURNKEEPER_TOKEN is not set. Run this under `turnkeeper work` or `turnkeeper run`.")
    return connect().adopt(token())


def read_body(argument: str, content_type: str | None = None) -> Body:
    """An argument's own bytes; for `-`, those of stdin."""
    data = sys.stdin.buffer.read(MAX_BODY_BYTES + 1) if argument == "-" else os.fsencode(argument)
    if len(data) > MAX_BODY_BYTES:
        raise TooLarge("The body is over the limit of 1 MiB. Store it elsewhere and pass its address.")
    return Body.of(data, content_type or "")


class Seconds(click.ParamType):  # type: ignore[type-arg]
    """A duration: `90`, `90s`, `1.5m`, `2h` or `1d`."""

    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().lower()
        for unit, factor in ("ms", 0.001), ("s", 1), ("m", 60), ("h", 3600), ("d", 86400), ("", 1):
            if text.endswith(unit):
                try:
                    if 0 <= (seconds := float(text.removesuffix(unit)) * factor) < float("inf"):
                        return seconds
                except ValueError:
                    break
        self.fail(f"{value!r} is not a duration, such as 30, 90s, 5m or 2h.", param, ctx)


SECONDS = Seconds()
COUNT = click.IntRange(0, 2**31 - 1)


def _labels(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{malformed[0]!r} is not KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


def options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda function: functools.reduce(lambda done, add: add(done), reversed(decorators), function)


# Named as the SDK's options are, so that they are passed straight on.
work_options = options(
    click.option("--key", help="A work key: the same key joins the same work, however it is worded."),
    click.option(
        "--key-ttl", "key_ttl_seconds", type=SECONDS, help="How long the key is kept once completed."
    ),
    click.option("--again", is_flag=True, help="Run this although work under its key has completed."),
    click.option("--target", "targets", multiple=True, help="Hold this target while running. Repeatable."),
    click.option(
        "--expect", multiple=True, help="Stall unless an effect succeeds on this target. Repeatable."
    ),
    click.option("--label", "labels", multiple=True, metavar="K=V", callback=_labels, help="Repeatable."),
    click.option("--after", metavar="ID|KEY", help="Start only when that work has completed."),
    click.option(
        "--if-busy",
        type=click.Choice(["queue", "steer", "replace", "refuse"]),
        help="What to do if the session has unfinished work.",
    ),
    click.option("--from", "sender", metavar="NAME", help="Call as this agent, not as a person."),
    click.option("--as-user", is_flag=True, help="--from names a person."),
)
