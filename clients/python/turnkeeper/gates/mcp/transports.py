"""Serving the tools over stdio or stateless HTTP, and who their calls are made as on each."""

from __future__ import annotations

import asyncio
import hmac
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from turnkeeper import AdoptedRun, Keeper, Stopped, TurnkeeperError, Unavailable
from turnkeeper.gates import require

require("mcp", "mcp")
import uvicorn  # noqa: E402
from mcp.server.mcpserver import Context  # noqa: E402
from mcp.server.transport_security import TransportSecuritySettings  # noqa: E402
from starlette.datastructures import Headers  # noqa: E402
from starlette.responses import PlainTextResponse  # noqa: E402
from starlette.types import Receive, Scope, Send  # noqa: E402

from turnkeeper.gates.listening import refuse_web_pages, url_of  # noqa: E402
from turnkeeper.gates.mcp import tools  # noqa: E402
from turnkeeper.gates.refusals import PATIENCE_SECONDS, GateRefused  # noqa: E402
from turnkeeper.gates.tokens import TOKEN_META, find_token  # noqa: E402
from turnkeeper.gates.witness import Witness  # noqa: E402

_PATH = "/mcp"


class _Turn:
    """A run that lasts as long as the client. It is entered only once: a replaced client stays stopped."""

    def __init__(self, keeper: Keeper, agent: str, **entry: Any) -> None:
        self._keeper, self._agent = keeper, agent
        self._entered: asyncio.Future[AdoptedRun] = asyncio.get_running_loop().create_future()
        self._leave = asyncio.Event()
        self._holding = asyncio.create_task(self._hold(entry))

    async def run(self) -> AdoptedRun:
        """A model is told at once that it must wait. Its place in the queue is kept."""
        while not (await asyncio.wait([self._entered], timeout=0.25))[0]:
            queued = [each.receipt for each in await self._keeper.dispatches(self._agent) if each.entered]
            why = [blocker.message for receipt in queued for blocker in receipt.blockers]
            if why and not self._entered.done():
                raise GateRefused("NOT_YOUR_TURN", f"{why[0]} Change nothing, and try again later.")
        return self._entered.result()

    async def leave(self) -> None:
        self._leave.set()
        if not self._entered.done():
            self._holding.cancel()
        await asyncio.wait([self._holding], timeout=PATIENCE_SECONDS)

    async def _hold(self, entry: dict[str, Any]) -> None:
        while not self._entered.done():
            try:
                with suppress(Stopped):
                    async with self._keeper.enter(
                        self._agent, sender=self._agent, interrupt=False, **entry
                    ) as run:
                        # Adopted, so that it is the server that refuses it once it is stale, and logs that.
                        self._entered.set_result(self._keeper.adopt(run.token))
                        run.on_stop(self._leave.set)
                        await self._leave.wait()
            except Unavailable:
                continue
            except TurnkeeperError as error:
                if not self._entered.done():
                    self._entered.set_exception(error)


async def serve_stdio(keeper: Keeper, agent: str, token: str, stop: asyncio.Event, **entry: Any) -> None:
    """As the run whose token this is, or else as a run that is entered now."""
    turn = None if token else _Turn(keeper, agent, **entry)

    async def identify(context: Context[Any, Any]) -> tools.Speaker:
        if (presented := _token_of(context) or token) or not turn:
            return tools.Speaker(keeper, agent, keeper.adopt(presented))
        return tools.Speaker(keeper, agent, await turn.run())

    witness = Witness(keeper, "tools")
    serving = asyncio.create_task(tools.server(identify, witness).run_stdio_async())
    serving.add_done_callback(lambda _: stop.set())
    await stop.wait()
    if turn:
        await turn.leave()
    await witness.close()


async def serve_http(
    keeper: Keeper,
    agent: str,
    key: str,
    listener: socket.socket,
    stop: asyncio.Event,
    ready: Callable[[str], None],
    own_token: str,
) -> None:
    """A call with a token is that run's. One without is made under the key, and so needs the secret URL.

    Any user of this machine can reach the port, and only the key's owner is to have its authority.
    """
    secret_path = f"{_PATH}/{hmac.new(key.encode(), f'mcp {agent}'.encode(), 'sha256').hexdigest()[:32]}"

    async def identify(context: Context[Any, Any]) -> tools.Speaker:
        if token := _token_of(context):
            run = keeper.adopt(token)
            await run.check()  # Reads are made under the key, so the token must be good for them too.
            return tools.Speaker(keeper, agent, run)
        request: Any = context.request_context.request
        if not request.scope["knows_secret"]:
            raise GateRefused(
                "NO_TOKEN", "Send a run's token, or use the whole URL that `turnkeeper mcp` printed."
            )
        return tools.Speaker(keeper, agent, keeper.adopt(own_token) if own_token else None)

    witness = Witness(keeper, "tools")
    unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)  # `guarded` is stricter.
    app = tools.server(identify, witness).streamable_http_app(
        stateless_http=True, transport_security=unchecked
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            try:
                refuse_web_pages(Headers(scope=scope))
            except GateRefused as refusal:
                witness.record(refusal)
                return await PlainTextResponse(refusal.message, 403)(scope, receive, send)
            scope["knows_secret"] = hmac.compare_digest(scope["raw_path"].rstrip(b"/"), secret_path.encode())
            if scope["knows_secret"]:
                scope["path"] = _PATH
        await app(scope, receive, send)

    config = uvicorn.Config(
        guarded, log_level="warning", ws="none", proxy_headers=False, timeout_graceful_shutdown=1
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    serving.add_done_callback(lambda _: stop.set())
    ready(url_of(listener) + secret_path)
    await stop.wait()
    server.should_exit = True
    await serving
    await witness.close()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are the command's.


def _token_of(context: Context[Any, Any]) -> str:
    meta: Any = context.request_context.meta or {}
    return str(meta.get(TOKEN_META) or "").strip() or find_token((context.headers or {}).items())
