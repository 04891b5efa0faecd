"""The group of all commands. A command's module is imported only when that command is run."""

from __future__ import annotations

import gc
from importlib import import_module

import click

from turnkeeper.cli import COMMANDS
from turnkeeper.cli.words import normal


def _added_commands() -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group="turnkeeper.commands")}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*sorted(_added_commands(), key=lambda name: name != "serve"), *COMMANDS]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            module, name = f"turnkeeper.cli.{COMMANDS[cmd_name]}", cmd_name
        elif added := _added_commands().get(cmd_name):
            module, _, name = added.partition(":")
        else:
            return None
        try:
            command: click.Command = getattr(import_module(module), name)
        finally:
            gc.freeze()  # See `main`.
            gc.enable()
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] == "help":
            if not args[1:]:
                click.echo(ctx.get_help())
                ctx.exit()
            args = [*args[1:], "--help"]
        try:
            return super().resolve_command(ctx, args)
        except click.UsageError:
            from difflib import get_close_matches

            near = get_close_matches(args[0], self.list_commands(ctx), n=1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Did you mean {near[0]!r}?" if near else ""))


@click.group(
    cls=_Commands,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "token_normalize_func": normal,
    },
)
def turnkeeper() -> None:
    """Decide which execution of an agent may act now, and see what happened.

    \b
    Start here, each in a terminal of its own:
      turnkeeper serve
      turnkeeper work echo -- cat
      turnkeeper send echo hi --wait

    Exit status: 0 success, 1 the work failed, 2 misuse, 3 refused, 4 no server answers.
    """


def _print_version(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted:
        from importlib.metadata import distributions

        installed = [*distributions(name="turnkeeper"), *distributions(name="turnkeeper-client")]
        click.echo(f"turnkeeper {installed[0].version}")
        context.exit()


turnkeeper.params.append(
    click.Option(
        ["--version"], is_flag=True, expose_value=False, callback=_print_version, help="Show the version."
    )
)
