"""Runs one suite, the guarded turn unless another is named."""

import importlib
import pkgutil
import signal
import sys

from bench import suites


def main(arguments: list[str]) -> None:
    names = sorted(module.name for module in pkgutil.iter_modules(suites.__path__))
    name = arguments.pop(0) if arguments and not arguments[0].startswith("-") else "turn"
    if name not in names:
        print(f"There is no suite {name!r}. Choose from: {', '.join(names)}.", file=sys.stderr)
        sys.exit(2)
    # Unwind as Ctrl-C does, so that every server is stopped and its data is removed.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    command = importlib.import_module(f"bench.suites.{name}").main
    command.epilog = f"Suites: {', '.join(names)}. Run one with: python -m bench SUITE"
    command(arguments, prog_name=f"python -m bench {name}")


if __name__ == "__main__":
    main(sys.argv[1:])
