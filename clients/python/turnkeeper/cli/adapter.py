"""`adapter`: put Turnkeeper's plugin into an agent runtime, and take it out again."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from turnkeeper import BadSettings
from turnkeeper.cli.invocation import command, options
from turnkeeper.cli.terminal import announce

_RUNTIMES = ("qwenpaw", "openclaw", "claude-code")

_which = options(
    click.argument("name", type=click.Choice(_RUNTIMES)),
    click.option(
        "--dir",
        "home",
        type=click.Path(file_okay=False, path_type=Path),
        help="The runtime's own folder, such as ~/.qwenpaw. The default is where the runtime looks.",
    ),
)


@click.group()
def adapter() -> None:
    """Guard the agents of QwenPaw, OpenClaw or Claude Code, as they are."""


@command()
@_which
@click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="TOOL=TARGET",
    help="Claude Code only: calls of TOOL take TARGET, as in 'mcp__jira__*=jira:{issue}'. Repeatable.",
)
def install(name: str, home: Path | None, targets: tuple[str, ...], as_json: bool) -> None:
    """Install or update the plugin. It records this shell's TURNKEEPER_* settings, but no key."""
    if targets and name != "claude-code":
        raise click.UsageError("Only claude-code takes --target.")
    runtime, home = _find(name, home)
    _changing(runtime.install, home, *targets)
    folder = runtime.plugin_folder(home)
    _tell(as_json, f"Installed in {folder}. {runtime.NEXT_STEP}", name, folder, installed=True)


@command()
@_which
def uninstall(name: str, home: Path | None, as_json: bool) -> None:
    """Remove the plugin, and all that `install` added to the runtime's settings."""
    runtime, home = _find(name, home)
    folder = runtime.plugin_folder(home)
    removed = _changing(runtime.uninstall, home)
    sentence = f"Removed {folder}. {runtime.NEXT_STEP}" if removed else f"Nothing is installed in {folder}."
    _tell(as_json, sentence, name, folder, installed=False)


def _find(name: str, home: Path | None) -> tuple[Any, Path]:
    runtime = import_module(f"turnkeeper.adapters.{name.replace('-', '_')}.install")
    return runtime, home.expanduser().absolute() if home else runtime.default_home()


def _changing(change: Any, home: Path, *arguments: str) -> Any:
    try:
        return change(home, *arguments)
    except OSError as error:
        raise BadSettings(f"Cannot change {error.filename or home}: {error.strerror}.") from None


def _tell(as_json: bool, sentence: str, name: str, folder: Path, *, installed: bool) -> None:
    announce(sentence, as_json, adapter=name, folder=str(folder), installed=installed)


adapter.add_command(install)
adapter.add_command(uninstall)
