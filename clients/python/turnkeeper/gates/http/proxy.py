"""Serving the HTTP gate: reads pass, and a mutation is forwarded as an effect or not at all."""

from __future__ import annotations

import asyncio
import json
import logging
import re
import socket
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from turnkeeper import Effect, Keeper
from turnkeeper.gates.http.credential import Credential
from turnkeeper.gates.http.paths import PathPattern, Route, segments, targets_of
from turnkeeper.gates.http.upload import METHOD_OVERRIDES, Upload
from turnkeeper.gates.http.upstream import BROKEN, NoAnswer, NotSent, Reply, Upstream
from turnkeeper.gates.listening import refuse_web_pages
from turnkeeper.gates.refusals import GateRefused
from turnkeeper.gates.repeats import STORED_BYTES, Answer, Mutation, Repeats, Result
from turnkeeper.gates.tokens import ANY_TOKEN, find_token
from turnkeeper.gates.witness import Witness

log = logging.getLogger("turnkeeper.http")
# aiohttp's report of a malformed request quotes it, token and all. Its sender is told why.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

_READS = ("GET", "HEAD", "OPTIONS")
# Any other refusal is 403. Many clients retry a 409 or a 5xx, so those are kept for what a retry can cure.
_STATUSES = {
    **dict.fromkeys(("NO_TOKEN", "BAD_TOKEN"), 401),
    **dict.fromkeys(("BAD_PATH", "INVALID", "TOKEN_IN_URL"), 400),
    **dict.fromkeys(("TARGET_HELD", "IN_FLIGHT", "UNKNOWN"), 409),
    "BAD_METHOD": 405,
    "TOO_LARGE": 413,
    "KEY_REUSED": 422,
    "UNAVAILABLE": 503,
}
_NOT_DONE = {307, 308, *range(400, 500)}


@dataclass(frozen=True)
class Settings:
    upstream: URL
    credential: Credential
    # With none, the whole upstream is one target.
    routes: Sequence[Route]
    # Paths at which a POST only reads.
    reads: Sequence[PathPattern]
    # Further statuses by which the upstream surely did nothing.
    not_done: Collection[int]
    timeout: float
    max_body: int


@asynccontextmanager
async def serving(keeper: Keeper, settings: Settings, listener: socket.socket) -> AsyncIterator[None]:
    """Serve for the length of the block. Leaving it lets open mutations end and be reported."""
    gate = _Gate(keeper, settings)
    server = web.Server(gate.handle, logger=log, access_log=None, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    site = web.SockSite(runner, listener)
    await site.start()
    try:
        yield
    finally:
        await site.stop()
        await gate.settle()
        await runner.cleanup()
        await gate.close()


class _Gate:
    def __init__(self, keeper: Keeper, settings: Settings) -> None:
        self._settings = settings
        self._routes = settings.routes or [Route(f"/=http:{settings.upstream.host_port_subcomponent}")]
        self._upstream = Upstream(settings.upstream, settings.credential, settings.timeout)
        self._repeats, self._witness = Repeats(keeper), Witness(keeper, "http")
        self._open: set[asyncio.Future[None]] = set()
        self._own_links = re.compile(rf"(^|<){re.escape(self._upstream.base)}(?=[/?#>]|$)")

    async def settle(self) -> None:
        if self._open:
            await asyncio.wait(self._open, timeout=self._settings.timeout)

    async def close(self) -> None:
        await self._repeats.close()
        await self._witness.close()
        await self._upstream.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        token = find_token(request.headers.items())
        with ExitStack() as cleanup:
            try:
                reply, answer = await self._decide(request, token, cleanup)
            except GateRefused as refusal:
                self._witness.record(refusal, token)
                status = _STATUSES.get(refusal.reason, 403)
                reply, answer = _problem(status, refusal.reason, refusal.message), None
            except ConnectionError:  # The caller left in the middle of its request.
                return web.Response(status=400)
            return await self._send(request, reply, answer)

    async def _decide(
        self, request: web.BaseRequest, token: str, cleanup: ExitStack
    ) -> tuple[Reply, Answer | None]:
        refuse_web_pages(request.headers)
        # TRACE would echo the credential. A full URL in place of a path asks for a forward proxy.
        if request.method in ("TRACE", "CONNECT") or not request.raw_path.startswith("/"):
            raise GateRefused("BAD_METHOD", "This gate serves paths of one upstream. Use it as the base URL.")
        if ANY_TOKEN.search(unquote(request.raw_path)):
            raise GateRefused(
                "TOKEN_IN_URL", "The upstream would see a token in the URL. Send it in a header."
            )
        path = segments(request.rel_url.raw_path)
        upload = cleanup.enter_context(closing(Upload(request, self._upstream.base)))
        if self._only_reads(request, path):
            await upload.receive(self._settings.max_body)
            return await self._fetch(request, upload, cleanup), None

        targets = targets_of(self._routes, path)
        if not token:
            message = (
                "A mutation needs a run's token. Send TURNKEEPER_TOKEN as `Authorization: Bearer TOKEN`."
            )
            raise GateRefused("NO_TOKEN", message, *targets[:1])
        digest = await upload.receive(self._settings.max_body)
        call = Mutation(
            token, f"http {request.method}", digest, targets, request.headers.get("idempotency-key", "")
        )
        fresh: list[Reply] = []

        async def forward(effect: Effect) -> Result:
            fresh.append(await self._fetch(request, upload, cleanup, effect))
            return self._result(fresh[0])

        self._open.add(ended := asyncio.get_running_loop().create_future())
        ended.add_done_callback(self._open.discard)
        cleanup.callback(ended.set_result, None)
        answer = await self._repeats.once(call, forward)
        return fresh[0] if fresh else _replayed(answer), answer

    def _only_reads(self, request: web.BaseRequest, path: Sequence[str]) -> bool:
        if "_method" in request.query or any(name in request.headers for name in METHOD_OVERRIDES):
            return False
        declared = (len(read) == len(path) and read.match(path) is not None for read in self._settings.reads)
        return request.method in _READS or (request.method == "POST" and any(declared))

    async def _fetch(
        self, request: web.BaseRequest, upload: Upload, cleanup: ExitStack, effect: Effect | None = None
    ) -> Reply:
        """The upstream's answer, or the gate's own on why there is none."""
        added = {"Content-Length": str(upload.size)} if upload.size else {}
        if effect:
            added["Idempotency-Key"] = effect.idempotency_key
            added |= {"Turnkeeper-Fence": str(effect.fence)} if effect.fence else {}

        async def fetch() -> Reply:
            reply = await self._upstream.call(request, upload.content(), added, again=not effect)
            cleanup.callback(reply.close)
            if effect:
                await _take_in(reply)
            return reply

        doubt = (
            f" Nobody knows whether effect {effect.id!r} happened, so it is not run again." if effect else ""
        )
        try:
            return await asyncio.wait_for(fetch(), self._settings.timeout)
        except NotSent as error:
            return _problem(502, "NOT_SENT", f"{error} Nothing was changed.")
        except asyncio.TimeoutError:
            return _problem(
                504, "NO_ANSWER", f"The upstream took over {self._settings.timeout:g} seconds.{doubt}"
            )
        except (NoAnswer, *BROKEN) as error:
            cause = error if isinstance(error, NoAnswer) else "The upstream broke off its answer."
            return _problem(502, "NO_ANSWER", f"{cause}{doubt}")

    def _result(self, reply: Reply) -> Result:
        stored = reply.serialized()
        if reply.rest or len(stored) > STORED_BYTES:
            message = "This was done before. The answer was a stream, or too large to store."
            stand_in = _problem(reply.status, "NOT_STORED", message)
            stand_in.headers.update(
                {"Location": reply.headers["location"]} if "location" in reply.headers else {}
            )
            stored = stand_in.serialized()
        if reply.source is None:
            return Result("failed" if reply.headers["turnkeeper-reason"] == "NOT_SENT" else "unknown", stored)
        if reply.status in _NOT_DONE or reply.status in self._settings.not_done:
            return Result("failed", stored)
        return Result("succeeded" if reply.status < 500 else "unknown", stored)

    async def _send(
        self, request: web.BaseRequest, reply: Reply, answer: Answer | None
    ) -> web.StreamResponse:
        response = web.StreamResponse(status=reply.status)
        for name, value in reply.headers.items():
            if name.lower() in ("location", "content-location", "link"):
                value = self._through_the_gate(value, f"http://{request.host}")
            response.headers.add(name, value)
        if not reply.rest and reply.status not in (204, 304):
            response.content_length = len(reply.body)
        try:
            await response.prepare(request)
            if request.method != "HEAD" and reply.body:
                await response.write(reply.body)
            if reply.rest:
                async for chunk in reply.rest:
                    await response.write(chunk)
            await response.write_eof()
        except (ConnectionError, *BROKEN):
            if request.transport:  # Half an answer must not look like a whole one.
                request.transport.abort()
        else:
            if answer:
                answer.delivered()
        return response

    def _through_the_gate(self, links: str, gate: str) -> str:
        prefix = self._settings.upstream.raw_path.rstrip("/")
        if prefix and links.startswith(prefix + "/"):
            return links.removeprefix(prefix)
        return self._own_links.sub(lambda found: found[1] + gate, links)


async def _take_in(reply: Reply) -> None:
    """Read as much of an answer as can be stored. A stream of events is passed on as it comes."""
    if not reply.rest or reply.headers.get("content-type", "").startswith("text/event-stream"):
        return
    body = bytearray()
    async for chunk in reply.rest:
        body += chunk
        if len(body) > STORED_BYTES:
            break
    else:
        reply.rest = None
    reply.body = bytes(body)


def _replayed(answer: Answer) -> Reply:
    stored = answer.replay or b""
    reply = Reply.parse(stored) if answer.verbatim else Reply(200, CIMultiDict(), stored)
    reply.headers["Turnkeeper-Replayed"] = "true"
    return reply


def _problem(status: int, reason: str, message: str) -> Reply:
    headers = CIMultiDict({"Content-Type": "application/problem+json", "Turnkeeper-Reason": reason})
    if status == 401:
        headers["WWW-Authenticate"] = 'Bearer realm="turnkeeper"'
    return Reply(status, headers, json.dumps({"title": reason, "detail": message}).encode() + b"\n")
