"""`gate git`: the hook that guards a repository's refs, and people's way past it."""

from __future__ import annotations

import os
from collections.abc import Callable

import click

from turnkeeper import Forbidden
from turnkeeper.cli.invocation import FAILED, command, token
from turnkeeper.cli.supervision import require_program
from turnkeeper.cli.terminal import announce
from turnkeeper.gates.git import install as hooks
from turnkeeper.gates.git.repository import Repository


@click.group()
def git() -> None:
    """Let only the run that holds a repository move its branches and tags.

    A local hook guards refs, not the working tree. It stops accidents, not someone who can edit it.
    """


_repository = click.argument("repo", default=".", type=click.Path(exists=True, file_okay=False))


@command()
@_repository
def install(repo: str, as_json: bool) -> int:
    """Gate REPO and all of its worktrees. Its other hooks keep working."""
    return _change(repo, hooks.install, as_json, wanted=True)


@command()
@_repository
def uninstall(repo: str, as_json: bool) -> int:
    """Take the gate out of REPO."""
    return _change(repo, hooks.uninstall, as_json, wanted=False)


@command()
@_repository
def status(repo: str, as_json: bool) -> int:
    """Show REPO's target. Exit 1 unless git would run the gate."""
    return _change(repo, lambda repository: None, as_json, wanted=True)


def _change(repo: str, change: Callable[[Repository], None], as_json: bool, wanted: bool) -> int:
    repository = Repository(repo)
    try:
        change(repository)
    except OSError as error:
        raise click.ClickException(f"Cannot change {error.filename}: {error.strerror}.") from None
    gated = hooks.is_installed(repository)
    announce(
        f"{repository.target} is {'gated' if gated else 'not gated'}.",
        as_json,
        target=repository.target,
        gated=gated,
    )
    return 0 if gated == wanted else FAILED


@command(name="pass")
@click.argument("cmd", nargs=-1, required=True, metavar="-- CMD...")
def pass_as_person(cmd: tuple[str, ...], as_json: bool) -> None:
    """For people: run CMD, such as `git commit`, past the gate. Each move is logged under your name."""
    import getpass

    if token() or os.environ.get("TURNKEEPER_SESSION"):
        raise Forbidden("This is a run, and the pass is for people. Use the run's own token.")
    require_program(cmd)
    os.execvpe(cmd[0], cmd, os.environ | {"TURNKEEPER_PERSON": getpass.getuser()})


for _command in install, uninstall, status, pass_as_person:
    git.add_command(_command)
