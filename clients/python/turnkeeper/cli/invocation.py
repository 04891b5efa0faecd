"""What all commands share: `--json`, the connection, exit statuses and arguments."""

from __future__ import annotations

import functools
import os
import re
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
from turnkeeper.cli.words import Command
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
            except BrokenPipeError:
                raise  # A reader such as `head` has left, and click ends quietly.
            except OSError as error:
                say(str(error))
                status = FAILED
            except KeyboardInterrupt:
                status = _INTERRUPTED
            sys.exit(status)

        made: click.Command = click.command(cls=Command, **settings)(invoke)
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


def shell_status(returncode: int) -> int:
    """A process's exit status as a shell gives it: 128 and the signal, if one ended it."""
    return returncode if returncode >= 0 else 128 - returncode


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


_UNITS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    )
    for name in names.split()
}
_AMOUNT = r"(\d{1,12}(?:\.\d*)?|\.\d+)"


class Seconds(click.ParamType):  # type: ignore[type-arg]
    """A duration: `90`, `90s`, `1.5m`, `1h30m` or `30 days`."""

    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        if re.fullmatch(_AMOUNT, text):
            return float(text)
        part = _AMOUNT + r"\s*([A-Za-z]+)\s*"
        parts = re.findall(part, text) if re.fullmatch(f"(?:{part})+", text) else []
        # M often means months, and `erase --before 6M` must not take it for minutes.
        if not parts or any(unit == "M" or unit.lower() not in _UNITS for _, unit in parts):
            self.fail(f"{value!r} is not a duration, such as 30, 90s, 5m, 1h30m or 2d.", param, ctx)
        return sum(float(amount) * _UNITS[unit.lower()] for amount, unit in parts)


SECONDS = Seconds()
COUNT = click.IntRange(0, 2**31 - 1)


def _labels(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{malformed[0]!r} is not KEY=VALUE.")
    labels: dict[str, str] = {}
    for key, _, value in (pair.partition("=") for pair in pairs):
        if labels.setdefault(key.strip(), value.strip()) != value.strip():
            raise click.BadParameter(f"{key.strip()!r} is given twice, and a label has one value.")
    return labels


def agent_names(context: click.Context, option: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    """The callback of a parameter that is repeated, or has commas between names."""
    return [name for listed in lists for name in listed.split(",") if name.strip()]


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
