"""`send`, `spawn`, `resume` and `wait`: asking for work, and hearing how it ended."""

from __future__ import annotations

import threading
import time
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from turnkeeper._errors import Refused
from turnkeeper.cli.invocation import (
    COUNT,
    FAILED,
    SECONDS,
    command,
    connect,
    options,
    read_body,
    token,
    work_options,
)
from turnkeeper.cli.terminal import print_body, print_json, say, show
from turnkeeper.v1 import keeper_pb2, types_pb2

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from turnkeeper import Receipt, sync

_EXPLAIN_SECONDS = 1.0

_timeout = click.option("--timeout", type=SECONDS, help="Stop waiting after this long, and exit 1.")
_session = click.option("--session", metavar="NAME|ID", help="The conversation. Default: yours with AGENT.")
_call_options = options(
    click.argument("agent"),
    click.argument("body"),
    click.option("--wait", is_flag=True, help="Wait for the outcome and print its result."),
    _timeout,
    work_options,
    click.option(
        "--reply", type=click.Choice(["join", "inbox", "none"]), help="Inside a run: how the outcome returns."
    ),
    click.option("--steer-reply", is_flag=True, help="With --reply inbox: steer the outcome into this run."),
    click.option("--max-exchanges", type=COUNT, metavar="N", help="With --reply inbox: further messages."),
    click.option("--announce-to", metavar="AGENT", help="Also give the outcome to this agent."),
    click.option("--source-channel", help="Where you declare that this came from."),
    click.option("--source-tool", help="The tool that you declare sent this."),
    click.option("--content-type", help="BODY's media type. Default: UTF-8 text."),
    click.option("--create-agent", is_flag=True, help="Register AGENT if it is unknown."),
    click.option("--allow-duplicate", is_flag=True, help="Do not fold this into an equal call."),
    click.option("--request-id", help="Repeat a call under the same id to get the first one's answer."),
)


@command()
@_call_options
@_session
@click.option("--fork", is_flag=True, help="Start another conversation. It is not another instance.")
def send(**arguments: Any) -> int:
    """Put a message in an agent's inbox.

    Prints the dispatch's id or, with --wait, its result. A BODY of - reads stdin.
    """
    return _submit("send", **arguments)


@command()
@_call_options
def spawn(**arguments: Any) -> int:
    """Give an agent a task in a new child session.

    Prints the dispatch's id or, with --wait, its result. A BODY of - reads stdin.
    """
    return _submit("spawn", **arguments)


@command()
@_call_options
@_session
def resume(**arguments: Any) -> int:
    """Continue a session that exists.

    It is refused while the session has unfinished work, unless --if-busy says otherwise.
    """
    return _submit("resume", **arguments)


@command()
@click.argument("dispatch", metavar="ID|KEY")
@click.option("--agent", default="", help="The argument is a work key of this agent.")
@click.option(
    "--until", type=click.Choice(["stored", "delivered", "consumed", "answered"]), default="answered"
)
@_timeout
def wait(dispatch: str, agent: str, until: Any, timeout: float | None, as_json: bool) -> int:
    """Wait for a dispatch, and print its result."""
    keeper = connect(waits=True)
    receipt = _await(
        keeper,
        lambda seconds: keeper.wait(dispatch, agent=agent, until=until, timeout=seconds),
        until,
        timeout,
    )
    return _print_end(receipt, until, as_json)


def _submit(
    call: str,
    agent: str,
    body: str,
    content_type: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **work: Any,
) -> int:
    if wait and work["reply"]:
        raise click.UsageError("An outcome returns by one way only: choose --wait or --reply.")
    if timeout is not None and not wait:
        raise click.UsageError("--timeout needs --wait.")
    content = read_body(body, content_type)
    keeper = connect(waits=wait)
    submit = getattr(keeper, call)
    if wait:
        work["reply"] = "inline"
        receipt = _await(
            keeper, lambda seconds: submit(agent, content, timeout=seconds, **work), "answered", timeout
        )
        _mention_fold(receipt)
        return _print_end(receipt, "answered", as_json)
    receipt = submit(agent, content, **work)
    if as_json:
        print_json(keeper_pb2.SendResponse(receipt=receipt.proto))
    else:
        show(receipt.dispatch)
        _mention_fold(receipt)
        _explain(receipt.proto, set())
    return 0


def _await(
    keeper: sync.Keeper, first: Callable[[float | None], Receipt], until: Any, timeout: float | None
) -> Receipt:
    if token():  # A run's wait passes its holds on, so it is made once and explained from the side.
        with _explaining_waits(keeper):
            return first(timeout)
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    said: set[str] = set()
    receipt = first(min(_EXPLAIN_SECONDS, deadline - time.monotonic()))
    while not _reached(receipt, until):
        _explain(receipt.proto, said)
        if (left := deadline - time.monotonic()) <= 0:
            break
        receipt = keeper.wait(receipt, until=until, timeout=min(5 * _EXPLAIN_SECONDS, left))
    return receipt


@contextmanager
def _explaining_waits(keeper: sync.Keeper) -> Iterator[None]:
    over = threading.Event()

    def explain() -> None:
        said: set[str] = set()
        with suppress(Refused, RuntimeError, ValueError):  # The wait itself reports whatever went wrong.
            while not over.wait(5 * _EXPLAIN_SECONDS if said else _EXPLAIN_SECONDS):
                for awaited in keeper.get_dispatch(keeper.check().dispatch).run.waits_for:
                    _explain(keeper.get_dispatch(awaited).receipt, said)

    threading.Thread(target=explain, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _reached(receipt: Receipt, until: str) -> bool:
    return receipt.outcome is not None or bool(getattr(receipt, f"{until}_at"))


def _explain(receipt: types_pb2.Receipt, said: set[str]) -> None:
    for blocker in receipt.blockers:
        if blocker.message not in said:
            said.add(blocker.message)
            say(f"{receipt.dispatch} waits. {blocker.message}")


def _mention_fold(receipt: Receipt) -> None:
    if receipt.fold in ("content", "key"):
        say(f"This is a duplicate of {receipt.dispatch}, by {receipt.fold}. Nothing new was started.")


def _print_end(receipt: Receipt, until: str, as_json: bool) -> int:
    outcome = receipt.outcome
    if as_json:
        print_json(keeper_pb2.WaitResponse(receipt=receipt.proto))
    if not _reached(receipt, until):
        say(
            f"{receipt.dispatch} is still {receipt.state}. Wait on with `turnkeeper wait {receipt.dispatch}`."
        )
        return FAILED
    if outcome is None:
        return 0
    if not as_json:
        for report in outcome.reports:
            say(f"{outcome.agent} reported: {report.body.describe()}")
    if outcome.state != "completed":
        from turnkeeper._errors import NotCompleted

        raise NotCompleted(outcome)
    if until == "answered" and not as_json:
        print_body(outcome.data)
    return 0
