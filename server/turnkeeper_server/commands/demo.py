"""`turnkeeper demo`."""

import signal
import sys

import click


@click.command()
@click.option("--keep", is_flag=True, help="Leave the server and its console open until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print the counts as one line of JSON.")
def demo(keep: bool, as_json: bool) -> None:
    """Play five incidents, without and with Turnkeeper.

    The agents are scripted, so this needs no model and no network. The server is a real one, in a temporary
    folder and on a free port. Exits 1 if an incident happens in spite of it.
    """
    # Late, so that `turnkeeper --help` does not load them.
    import asyncio
    import json
    import shlex

    from ..demo import INCIDENTS, loose_ends, show
    from ..demo.throwaway import DidNotStart, Throwaway, throwaway_server

    async def compare(server: Throwaway) -> list[show.Result]:
        async with server.connect() as keeper:
            return await show.compare(keeper, INCIDENTS, (lambda _: None) if as_json else show.print_result)

    def report(results: list[show.Result], **more: str) -> None:
        if as_json:
            click.echo(json.dumps(show.as_json(results) | more))
        else:
            show.print_summary(results)

    async def compare_and_stay(server: Throwaway, results: list[show.Result]) -> None:
        async with server.connect() as keeper, loose_ends.left_open(keeper):
            # Last to first, since the timeline shows the latest on top.
            results += reversed(await show.compare(keeper, INCIDENTS[::-1], lambda _: None))
            for result in () if as_json else results:
                show.print_result(result)
            link = server.console.replace("/#", "/timeline#")
            report(results, console=link, address=server.address, home=str(server.home))
            if not as_json:
                click.echo(f"\nSee them in the console: {link}\nFor other commands:")
                click.echo(f"  export TURNKEEPER_ADDRESS={server.address}", nl=False)
                click.echo(f" TURNKEEPER_HOME={shlex.quote(str(server.home))}\nCtrl-C removes it all.")
            await asyncio.Event().wait()

    # These unwind as Ctrl-C does, and so take the server and its folder with them.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    if not as_json:
        show.print_heading()
    results: list[show.Result] = []
    try:
        with throwaway_server() as server:
            if keep:
                asyncio.run(compare_and_stay(server, results))
            else:
                results = asyncio.run(compare(server))
    except DidNotStart as error:
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        if not (keep and results):
            raise
    if not keep:
        report(results)
    sys.exit(0 if all(result.held for result in results) else 1)
