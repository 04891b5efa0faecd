"""`turnkeeper console`."""

import click

from turnkeeper.cli import invocation

from .serve import loopback


@invocation.command()
@click.option(
    "--listen", metavar="HOST:PORT", callback=loopback, help="A loopback address. Default: a free port."
)
def console(listen: str | None, as_json: bool) -> None:
    """Serve the web console here, for any server.

    It finds the server and the key as every other command does, and prints a link that signs you in.
    """
    # Late, so that `turnkeeper --help` does not load them.
    import asyncio
    import json

    from turnkeeper.v1 import admin_pb2

    from ..console import process, standby
    from ..console.sign_ins import SignIns

    invocation.connect(token="").call(admin_pb2.GetCallerRequest())
    try:
        listener = standby.listen(listen, usual=False)
    except standby.CannotOpenConsole as error:
        raise click.ClickException(str(error)) from None
    sign_ins = SignIns()
    link = sign_ins.link(standby.address_of(listener), None)
    click.echo(json.dumps({"console": link}) if as_json else f"The console is at {link}\nCtrl-C ends it.")
    asyncio.run(process.serve(listener, None, sign_ins))
