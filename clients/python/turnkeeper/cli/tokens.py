"""`check` and `progress`: small calls under the token in the environment."""

from __future__ import annotations

import os

import click

from turnkeeper.cli.invocation import command, current_run
from turnkeeper.cli.terminal import print_json, show
from turnkeeper.v1 import keeper_pb2


@command()
@click.argument("target", default="")
@click.option("--take", is_flag=True, help="Take TARGET for the rest of the run if it is free.")
def check(target: str, take: bool, as_json: bool) -> None:
    """Exit 3 unless this run is live and holds TARGET."""
    checked = current_run().check(target, take=take)
    if as_json:
        print_json(checked)
        return
    show(f"run {checked.run} of {checked.agent} is live")
    for hold in checked.holds:
        show(f"holds {hold.target} under fence {hold.fence}")


@command()
@click.argument("text", nargs=-1)
def progress(text: tuple[str, ...], as_json: bool) -> None:
    """Show, in `ps`, that this run is getting somewhere."""
    current_run().progress(os.fsencode(" ".join(text)).decode(errors="replace"))
    if as_json:
        print_json(keeper_pb2.ProgressResponse())
