"""`gate http` and `gate mcp`: proxies through which each mutation is an effect."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from turnkeeper.cli.daemon import importing_extras, run_until_stopped
from turnkeeper.cli.invocation import SECONDS, command, token
from turnkeeper.cli.supervision import require_program
from turnkeeper.cli.terminal import announce

if TYPE_CHECKING:
    import asyncio

    from turnkeeper import Keeper


def _parsed(option: str, parse: Callable[[str], Any], *texts: str) -> list[Any]:
    try:
        return [parse(text) for text in texts]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=option) from None


def _timeout(default: int) -> Callable[[Any], Any]:
    def positive(context: click.Context, option: click.Parameter, seconds: float) -> float:
        if not seconds:
            raise click.BadParameter("Give more than 0 seconds.")
        return seconds

    text = f"After this long without an answer, an effect is unknown. Default {default}."
    return click.option("--timeout", type=SECONDS, default=default, callback=positive, help=text)


@command()
@click.option("--upstream", required=True, metavar="URL", help="The one API behind this gate.")
@click.option(
    "--listen", default="127.0.0.1:7420", metavar="HOST:PORT", help="On loopback. Default 127.0.0.1:7420."
)
@click.option(
    "--target",
    multiple=True,
    metavar="PATH=TARGET",
    help="Such as '/issue/{key}=jira:{key}', which covers the paths under it too. Repeatable. Other paths "
    "cannot be changed. Default: the whole upstream is one target.",
)
@click.option("--read", multiple=True, metavar="PATH", help="A path at which a POST only reads. Repeatable.")
@click.option(
    "--credential",
    type=click.File("rb"),
    metavar="FILE",
    help="Secret headers for the upstream, one on each line.",
)
@click.option(
    "--not-done-status",
    type=click.IntRange(300, 599),
    multiple=True,
    metavar="N",
    help="A status, besides 307, 308 and 4xx, by which the upstream surely did nothing.",
)
@_timeout(30)
@click.option(
    "--max-body", type=click.IntRange(1), default=100, metavar="MIB", help="Of a request. Default 100."
)
def http(
    upstream: str,
    listen: str,
    target: tuple[str, ...],
    read: tuple[str, ...],
    credential: BinaryIO | None,
    not_done_status: tuple[int, ...],
    timeout: float,
    max_body: int,
    as_json: bool,
) -> int:
    """Serve a proxy to one HTTP API. Reads pass; a mutation needs a token and becomes an effect.

    Point the agent at the printed URL, with TURNKEEPER_TOKEN as its API key.
    """
    with importing_extras():
        from turnkeeper.gates.http import proxy
        from turnkeeper.gates.http.credential import Credential
        from turnkeeper.gates.http.paths import PathPattern, Route
        from turnkeeper.gates.http.upstream import parse_url
        from turnkeeper.gates.listening import listen as listen_on
        from turnkeeper.gates.listening import url_of

    lines = credential.read().decode("utf-8-sig", errors="replace") if credential else ""
    settings = proxy.Settings(
        upstream=_parsed("--upstream", parse_url, upstream)[0],
        credential=_parsed("--credential", Credential, lines)[0],
        routes=_parsed("--target", Route, *target),
        reads=_parsed("--read", PathPattern, *read),
        not_done=not_done_status,
        timeout=timeout,
        max_body=max_body << 20,
    )
    if credential and not settings.credential.headers:
        raise click.BadParameter("The file has no header in it.", param_hint="--credential")
    listener = listen_on(listen)

    async def serve(keeper: Keeper, stop: asyncio.Event) -> None:
        async with proxy.serving(keeper, settings, listener):
            url = url_of(listener)
            announce(f"{url} is the gate to {settings.upstream.origin()}", as_json, url=url)
            await stop.wait()

    return run_until_stopped(serve, token="")


@command()
@click.argument("cmd", nargs=-1, required=True, metavar="-- SERVER_CMD...")
@click.option(
    "--target",
    multiple=True,
    metavar="[TOOL=]TARGET",
    help="Such as 'jira:{key}', filled in from a call's arguments. Repeatable. Default: mcp:TOOL.",
)
@click.option("--read", multiple=True, metavar="TOOL", help="It only reads, although it does not say so.")
@click.option(
    "--not-done", multiple=True, metavar="TOOL", help="When it reports an error, it surely did nothing."
)
@click.option(
    "--name", help="What makes two tries calls of the same server. Default: SERVER_CMD's arguments."
)
@_timeout(300)
def mcp(
    cmd: tuple[str, ...],
    target: tuple[str, ...],
    read: tuple[str, ...],
    not_done: tuple[str, ...],
    name: str | None,
    timeout: float,
    as_json: bool,
) -> int:
    """Stand in for a stdio MCP server. A call of a tool that is not read-only becomes an effect.

    The client must pass TURNKEEPER_TOKEN on to this command. TOOL may have * in it.
    """
    from turnkeeper.gates.mcp import proxy
    from turnkeeper.gates.mcp.targets import ToolRule

    require_program(cmd)
    rules = _parsed("--target", ToolRule, *target)
    settings = proxy.Settings(cmd, name or ascii(cmd), token(), rules, read, not_done, timeout)
    return run_until_stopped(lambda keeper, stop: proxy.serve(keeper, settings, stop), token="")
