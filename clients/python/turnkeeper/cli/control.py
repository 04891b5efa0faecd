"""`cancel`, `close` and `release`: stopping work, and letting parked work go on."""

from __future__ import annotations

from typing import Any

import click

from turnkeeper._results import words
from turnkeeper.cli.invocation import command, connect, options
from turnkeeper.cli.terminal import print_json, show
from turnkeeper.v1 import admin_pb2, types_pb2

_stop_options = options(
    click.option("--wait", is_flag=True, help="Return only when each run is confirmed stopped, or fenced."),
    click.option("--dry-run", is_flag=True, help="Name what would be cancelled, and change nothing."),
)


@command()
@click.argument("subject", metavar="ID")
@click.option("--tree", is_flag=True, help="Also cancel all else that it caused.")
@_stop_options
def cancel(subject: str, tree: bool, wait: bool, dry_run: bool, as_json: bool) -> None:
    """Cancel a dispatch, a run or a session's work."""
    _print_cancelled(
        connect(waits=wait).cancel(subject, tree=tree, wait=wait, dry_run=dry_run), dry_run, as_json
    )


@command()
@click.argument("session", metavar="ID|NAME")
@click.option("--agent", default="", help="The argument is the name of a session of this agent.")
@_stop_options
def close(session: str, agent: str, wait: bool, dry_run: bool, as_json: bool) -> None:
    """Cancel a session's work and end the session."""
    closed = connect(waits=wait).close(session, agent=agent, wait=wait, dry_run=dry_run)
    if not as_json:
        show(f"{'would close' if dry_run else 'closed'} {session}")
    if as_json or closed.count:
        _print_cancelled(closed, dry_run, as_json)


@command()
@click.argument("dispatch", metavar="ID")
def release(dispatch: str, as_json: bool) -> None:
    """Let a parked dispatch go on."""
    receipt = connect().release(dispatch)
    if as_json:
        print_json(admin_pb2.ReleaseResponse(receipt=receipt.proto))
    else:
        show(f"released {receipt.dispatch}, which is {receipt.state}")


def _print_cancelled(response: Any, dry_run: bool, as_json: bool) -> None:
    if as_json:
        print_json(response)
        return
    for dispatch in response.dispatches:
        show(f"{'would cancel' if dry_run else 'cancelled'} {dispatch}")
    if more := response.count - len(response.dispatches):
        show(f"and {more} more")
    if not response.count:
        show("nothing was unfinished")
    for stop in () if dry_run else response.stops:
        show(f"run {stop.run}: {words(types_pb2.RunEnd)[stop.end] or 'told to stop'}")
