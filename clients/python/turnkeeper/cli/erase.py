"""`erase`: removes bodies for good."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from turnkeeper.cli.invocation import REFUSED, command, connect
from turnkeeper.cli.moments import TIME, Moment, clock
from turnkeeper.cli.terminal import print_json, say, show
from turnkeeper.v1.forensics_pb2 import EraseRequest, EraseResponse

if TYPE_CHECKING:
    from turnkeeper import sync


@command()
@click.argument("id", required=False, metavar="[DISPATCH|SESSION]")
@click.option("--before", type=TIME, help="All that finished before this, such as 2026-03-01 or 30d.")
@click.option("--dry-run", is_flag=True, help="Count what would be erased, and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="On a terminal, do not ask first.")
def erase(id: str | None, before: Moment | None, dry_run: bool, yes: bool, as_json: bool) -> int:
    """Remove the bodies of a dispatch, a session, or all that finished before a time.

    Messages, results and the output of effects are gone for good. The events stay. Bodies that unfinished
    work still needs are kept, and erasing by id then exits 3.
    """
    if bool(id) == bool(before):
        raise click.UsageError("Give either an id or --before.")
    keeper = connect()
    request = EraseRequest(id=id or "", finished_before_at=before.value if before else 0, dry_run=dry_run)
    if not (dry_run or yes) and sys.stdin.isatty() and sys.stderr.isatty():
        planned = _all_pages(keeper, request, dry_run=True)
        what = f"all that finished before {clock(before.value)}" if before else "it"
        if planned.bodies:
            click.confirm(f"Erase {_amount(planned)} of {what} for good?", abort=True, err=True)
    done = _all_pages(keeper, request, dry_run)
    if as_json:
        print_json(done)
    else:
        show(f"{'Would erase' if dry_run else 'Erased'} {_amount(done)}.")
    if done.kept:
        say(f"Kept {done.kept:,} that unfinished work still needs. Erase again once that has ended.")
    return REFUSED if done.kept and id else 0


def _all_pages(keeper: sync.Keeper, request: EraseRequest, dry_run: bool) -> EraseResponse:
    total = EraseResponse()
    request.dry_run, request.page_token = dry_run, ""
    while True:
        page = keeper.call(request)
        total.bodies += page.bodies
        total.bytes += page.bytes
        total.kept += page.kept
        request.page_token = page.next_page_token
        if not request.page_token:
            return total


def _amount(counted: EraseResponse) -> str:
    return f"{counted.bodies:,} {'body' if counted.bodies == 1 else 'bodies'} ({counted.bytes:,} bytes)"
