"""Which words of a command line are options, where click alone would take too many for them."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import islice

import click

_OPTION = re.compile(r"--?[A-Za-z][\w-]*(=.*)?", re.DOTALL)
# No word of a real command line has this in it.
_MASK = "\0"


def normal(name: str) -> str:
    """Of an option or a choice: `--create_agent` is `--create-agent`, and `Steer` is `steer`."""
    return name.lower().replace("_", "-")


class Command(click.Command):
    """A text such as `- first item` is an argument. All from CMD's first word on is CMD's, as for env(1)."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = (param for param in self.params if isinstance(param, click.Option))
        valued = {name for option in options if not option.is_flag for name in option.opts}
        arguments = [param for param in self.params if isinstance(param, click.Argument)]
        names = [str(argument.name) for argument in arguments]
        before_cmd = names.index("cmd") if "cmd" in names else len(args)
        # A type or a callback would see the mask.
        mask = "" if any(each.type is not click.STRING or each.callback for each in arguments) else _MASK
        rest = super().parse_args(ctx, _marked(args, valued, before_cmd, mask))
        for name in names if mask else ():
            ctx.params[name] = _unmasked(ctx.params.get(name))
        return rest


def _marked(args: list[str], valued: Collection[str], before_cmd: int, mask: str) -> list[str]:
    marked: list[str] = []
    words = iter(args)
    for word in words:
        if word == "--":
            return [*marked, word, *words]
        if _OPTION.fullmatch(word):
            marked += [word, *islice(words, normal(word) in valued)]
        elif not before_cmd:
            return [*marked, "--", word, *words]
        else:
            before_cmd -= 1
            marked.append(mask + word if word.startswith("-") else word)
    return marked


def _unmasked(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_unmasked, value))
    return value.removeprefix(_MASK) if isinstance(value, str) else value
