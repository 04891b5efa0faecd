"""`turnkeeper serve`."""

import ipaddress
import os

import click

from turnkeeper import settings


def _loopback(context: click.Context, parameter: click.Parameter, address: str) -> str:
    host, _, port = address.strip().rpartition(":")
    host = "127.0.0.1" if host in ("", "localhost") else host
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise click.BadParameter(
            f"{address!r} has no port. Give HOST:PORT, such as {settings.DEFAULT_ADDRESS}."
        )
    try:
        is_loopback = ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        is_loopback = False
    if not is_loopback:
        raise click.BadParameter(
            f"{host!r} is not a loopback address, and keys must not cross a network in clear."
        )
    return f"{host}:{port}"


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default=lambda: os.environ.get("TURNKEEPER_ADDRESS", "").partition(",")[0] or settings.DEFAULT_ADDRESS,
    callback=_loopback,
    help="Where to serve gRPC. Port 0 picks a free one.",
    show_default=f"TURNKEEPER_ADDRESS, or {settings.DEFAULT_ADDRESS}",
)
@click.option(
    "--database-url",
    metavar="URL",
    envvar="TURNKEEPER_DATABASE_URL",
    help="A Postgres 15 or later. Without it, an embedded one runs in TURNKEEPER_HOME.",
)
@click.option("--json", "as_json", is_flag=True, help="Say where it listens as one line of JSON.")
def serve(listen: str, database_url: str | None, as_json: bool) -> None:
    """Run the server."""
    # Late, so that `turnkeeper --help` does not load the whole server.
    from ..serving import CannotServe, Options, run

    try:
        run(Options(listen, database_url, settings.home(), as_json))
    except CannotServe as error:
        raise click.ClickException(str(error)) from None
