"""The `turnkeeper` command."""

import gc
import os
import sys
from contextlib import suppress

# Each command and its module in this package, in the order of `--help`. Others come from entry points.
COMMANDS = {
    "work": "work",
    "run": "run",
    "send": "send",
    "spawn": "send",
    "resume": "send",
    "wait": "send",
    "cancel": "control",
    "close": "control",
    "release": "control",
    "effect": "effects",
    "resolve": "effects",
    "check": "tokens",
    "progress": "tokens",
    "policy": "policy",
    "namespace": "access",
    "key": "access",
    "ps": "ps",
    "why": "why",
    "log": "log",
    "erase": "erase",
    "doctor": "doctor",
    "adapter": "adapter",
    "gate": "gate",
    "mcp": "mcp",
}


def _fill_closed_streams() -> None:
    """Or a connection would get the number of one. Output is then dropped, and reading fails."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            os.set_inheritable(descriptor := os.open(os.devnull, os.O_WRONLY), True)
            setattr(sys, name, os.fdopen(descriptor, mode))


def main() -> None:
    # Commands such as `check` run once for every commit, and nearly all of their time goes into starting
    # and ending Python. So no garbage is looked for while importing, and there is no teardown.
    gc.disable()
    _fill_closed_streams()
    from turnkeeper.cli.group import turnkeeper

    if not sys.argv[1:2] or sys.argv[1] not in COMMANDS:
        turnkeeper(prog_name="turnkeeper")
    try:
        turnkeeper(prog_name="turnkeeper")
    except SystemExit as end:
        if not isinstance(end.code, int | None):
            raise
        with suppress(OSError):  # Each write was flushed, so this one's failure has been reported.
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(end.code or 0)
