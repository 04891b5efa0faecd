"""`turnkeeper demo`."""

import signal
import sys

import click


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the counts as one line of JSON.")
def demo(as_json: bool) -> None:
    """Play five incidents, without and with Turnkeeper.

    The agents are scripted, so this needs no model and no network. The server is a real one, in a temporary
    folder and on a free port. Exits 1 if an incident happens in spite of it.
    """
    # Late, so that `turnkeeper --help` does not load them.
    import asyncio
    import json

    from ..demo import INCIDENTS, show
    from ..demo.throwaway import DidNotStart, Throwaway, throwaway_server

    async def compare(server: Throwaway) -> list[show.Result]:
        async with server.connect() as keeper:
            return await show.compare(keeper, INCIDENTS, (lambda _: None) if as_json else show.print_result)

    # These unwind as Ctrl-C does, and so take the server and its folder with them.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    if not as_json:
        show.print_heading()
    try:
        with throwaway_server() as server:
            results = asyncio.run(compare(server))
    except DidNotStart as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        click.echo(json.dumps(show.as_json(results)))
    else:
        show.print_summary(results)
    sys.exit(0 if all(result.held for result in results) else 1)
