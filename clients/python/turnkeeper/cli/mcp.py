"""`mcp`: Turnkeeper's tools, for any model that speaks MCP."""

from __future__ import annotations

import os
import secrets
import unicodedata
from typing import Any

import click

from turnkeeper import settings
from turnkeeper.cli.daemon import importing_extras, run_until_stopped
from turnkeeper.cli.invocation import SECONDS, command, token
from turnkeeper.cli.terminal import announce


@command()
@click.option(
    "--as", "agent", required=True, metavar="AGENT", help="Whom the model speaks as without a token."
)
@click.option("--listen", metavar="HOST:PORT", help="Serve stateless HTTP on loopback instead of stdio.")
@click.option("--session", metavar="NAME|ID", help="For stdio: the conversation that the run is entered in.")
@click.option(
    "--lease", "lease_seconds", type=SECONDS, help="For stdio: how soon the turn is free if this dies."
)
def mcp(agent: str, listen: str | None, as_json: bool, **entry: Any) -> int:
    """Serve send, ask, spawn, wait, inbox, status and cancel as MCP tools.

    With a token, the calls are that run's. Without one, stdio takes AGENT's turn until the client
    leaves, and HTTP takes no turn and calls as AGENT under this command's key.
    """
    with importing_extras():
        from turnkeeper.gates.listening import listen as listen_on
        from turnkeeper.gates.mcp import transports

    agent = unicodedata.normalize("NFC", agent.strip().casefold())
    if not agent:  # A call with no sender is a person's.
        raise click.BadParameter("Name an agent.", param_hint="--as")
    if not listen:
        return run_until_stopped(
            lambda keeper, stop: transports.serve_stdio(keeper, agent, token(), stop, **entry), token()
        )
    if any(entry.values()):
        raise click.UsageError(
            "Over HTTP no run is entered, so --session and --lease do not go with --listen."
        )
    key = os.environ.get("TURNKEEPER_KEY", "").strip() or settings.local_key() or secrets.token_hex()
    listener = listen_on(listen)

    def ready(url: str) -> None:
        announce(f"{url} serves the tools as {agent}. Keep this URL as secret as the key.", as_json, url=url)

    return run_until_stopped(
        lambda keeper, stop: transports.serve_http(keeper, agent, key, listener, stop, ready, token()),
        token(),
    )
