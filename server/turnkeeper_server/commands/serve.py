"""`turnkeeper serve`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from turnkeeper import settings
from turnkeeper.cli.invocation import SECONDS

from ..api import addresses


def _address(context: click.Context, parameter: click.Parameter, address: str | None) -> str | None:
    if address is None:
        return None
    host, _, port = address.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise click.BadParameter(
            f"{address!r} has no port. Give HOST:PORT, such as {settings.DEFAULT_ADDRESS}."
        )
    if ":" in host and not host.startswith("["):
        host = f"[{host}]"
    return f"{'127.0.0.1' if host in ('', 'localhost') else host}:{port}"


def _console(context: click.Context, parameter: click.Parameter, address: str | None) -> str | None:
    return "off" if address and address.strip().lower() == "off" else loopback(context, parameter, address)


def loopback(context: click.Context, parameter: click.Parameter, address: str | None) -> str | None:
    if (address := _address(context, parameter, address)) and not addresses.is_loopback(address):
        raise click.BadParameter(
            f"{address} is not a loopback address, and keys must not cross a network in clear. "
            "Run `turnkeeper console` on the machine that has the browser."
        )
    return address


def _retention(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    # `30` for thirty days, or `0` for off, would erase everything within the minute.
    if not (text.strip()[-1:].isalpha() and (seconds := SECONDS.convert(text, parameter, context))):
        raise click.BadParameter(f"{text!r} is no time with a unit, such as 30d. Leave it out to keep all.")
    return seconds


def _pem(name: str, help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    kind = click.Path(exists=True, dir_okay=False, path_type=Path)
    return click.option(f"--tls-{name}", type=kind, help=help)


@click.command(context_settings={"auto_envvar_prefix": "TURNKEEPER_SERVE"})
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default=lambda: os.environ.get("TURNKEEPER_ADDRESS", "").partition(",")[0] or settings.DEFAULT_ADDRESS,
    callback=_address,
    help="Where to serve gRPC. Port 0 picks a free one. Any address but loopback needs TLS.",
    show_default=f"TURNKEEPER_ADDRESS, or {settings.DEFAULT_ADDRESS}",
)
@click.option(
    "--database-url",
    metavar="URL",
    envvar="TURNKEEPER_DATABASE_URL",
    help="A Postgres 15 or later. Without it, an embedded one runs in TURNKEEPER_HOME.",
)
@click.option(
    "--advertise",
    metavar="HOST:PORT",
    callback=_address,
    help="Where other servers on this database reach this one, if not at --listen.",
)
@_pem("cert", "Serve TLS with this certificate chain. It is read again when it changes.")
@_pem("key", "The certificate's private key.")
@_pem("client-ca", "Mutual TLS: each caller must show a certificate from these authorities.")
@_pem("ca", "The authorities of the other servers' certificates, if they are not public ones.")
@click.option("--tls-name", metavar="NAME", help="The name in their certificates, if not their own hosts.")
@click.option(
    "--local-listen",
    metavar="HOST:PORT",
    callback=_address,
    help="Also serve on this loopback address, without TLS. Keys are still needed.",
)
@click.option(
    "--console",
    metavar="HOST:PORT|off",
    callback=_console,
    help="Where to serve the web console, on loopback.",
    show_default="127.0.0.1:7412 beside port 7411, else a free port",
)
@click.option(
    "--metrics-listen",
    metavar="HOST:PORT",
    callback=_address,
    help="Serve /metrics for Prometheus and /healthz here, with no key. With no HOST, on loopback.",
)
@click.option(
    "--retention",
    metavar="DURATION",
    callback=_retention,
    help="Erase the bodies of work that finished longer ago than this, such as 30d. Off by default.",
)
@click.option("--json", "as_json", is_flag=True, help="Say where it listens as one line of JSON.")
def serve(
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
    tls_ca: Path | None,
    tls_name: str | None,
    **given: Any,
) -> None:
    """Run the server.

    Each option can also be set in the environment: --tls-cert as TURNKEEPER_SERVE_TLS_CERT, and so on.
    """
    # Late, so that `turnkeeper --help` does not load the whole server.
    from ..api.tls import BadCertificate, Tls
    from ..serving import CannotServe, Options, run

    tls = Tls(tls_cert, tls_key, tls_client_ca, tls_ca, tls_name) if tls_cert and tls_key else None
    if not tls and any((tls_cert, tls_key, tls_client_ca, tls_ca, tls_name)):
        raise click.UsageError("TLS needs both --tls-cert and --tls-key.")
    if tls and not given["local_listen"] and given["console"] not in (None, "off"):
        raise click.UsageError("With TLS, the console reaches the server through --local-listen. Give both.")
    for name in ("local_listen",) if tls else ("local_listen", "listen", "advertise"):
        if given[name] and not addresses.is_loopback(given[name]):
            advice = "" if name == "local_listen" else " Give --tls-cert and --tls-key."
            raise click.BadParameter(
                f"{given[name]} is not a loopback address, and keys must not cross a network in clear."
                + advice,
                param_hint=f"--{name.replace('_', '-')}",
            )
    try:
        if tls:
            tls.check()
        run(Options(home=settings.home(), tls=tls, **given))
    except BadCertificate as error:
        raise click.UsageError(str(error)) from None
    except CannotServe as error:
        raise click.ClickException(str(error)) from None
