"""HTTP: who may ask, which page answers, and what a refusal looks like.

A request with no ticket gets the same empty frame at every address. The frame's script then asks for that
address again with its ticket, and goes on asking while the page is in view.
"""

import hashlib
import json
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

import turnkeeper

from . import rendering
from .connections import Connections
from .pages import actions, dispatches, namespaces, now, search, sessions, timeline
from .sign_ins import NotSignedIn, SignIns
from .visit import Done, Page, Visit

View = Callable[[Visit], Awaitable[Page | Response]]
Action = Callable[[Visit], Awaitable[Done]]

VIEWS: dict[str, View] = {
    "/": now.now,
    "/agent": now.agent,
    "/effects": now.unknown_effects,
    "/refusals": now.refusals,
    "/sessions": sessions.sessions,
    "/sessions/{id}": sessions.session,
    "/dispatches": dispatches.dispatches,
    "/dispatches/{id}": dispatches.dispatch,
    "/dispatches/{id}/body": dispatches.download,
    "/timeline": timeline.timeline,
    "/trees/{id}": timeline.tree,
    "/target": timeline.target,
    "/search": search.search,
    "/namespaces": namespaces.namespaces,
    "/send": actions.compose,
    "/cancel": actions.confirm_cancel,
    "/close": actions.confirm_close,
    "/resolve": actions.confirm_resolve,
}
ACTIONS: dict[str, Action] = {
    "/send": actions.send,
    "/cancel": actions.cancel,
    "/close": actions.close,
    "/release": actions.release,
    "/resolve": actions.resolve,
}
# These show only what is logged, so they are not made again while the log stands still.
_FROM_THE_LOG = {timeline.timeline, timeline.tree, timeline.target, search.search, now.refusals}
_UNCHANGED_SECONDS = 10

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
# A body of 1 MiB, with every byte escaped as JSON.
_MOST_FORM_BYTES = 7 << 20
_STATUSES: dict[type[Exception], int] = {
    turnkeeper.Invalid: 400,
    turnkeeper.BadSettings: 400,
    NotSignedIn: 401,
    turnkeeper.Forbidden: 403,
    turnkeeper.NotFound: 404,
    turnkeeper.UnknownAgent: 404,
    turnkeeper.TooLarge: 413,
    turnkeeper.Internal: 502,
    turnkeeper.Unavailable: 503,
    turnkeeper.Overloaded: 503,
}


class Console:
    def __init__(self, server: str | None, sign_ins: SignIns, host: str) -> None:
        rendering.compile_all()
        self.connections = Connections(server)
        self.last_request = time.monotonic()
        self._sign_ins = sign_ins
        # At any port, since a tunnel may lead here from another.
        self._hosts = {host, "127.0.0.1", "::1", "localhost"}
        self._routes = Starlette(
            routes=[
                Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
                Route("/sign-in", self._sign_in, methods=["POST"]),
                Route("/sign-out", self._sign_out, methods=["POST"]),
                *(Route(path, self._acting(action), methods=["POST"]) for path, action in ACTIONS.items()),
                *(Route(path, self._showing(view)) for path, view in VIEWS.items()),
                Route("/{elsewhere:path}", self._showing(_no_such_page)),
            ],
            exception_handlers={
                NotSignedIn: _explain,
                turnkeeper.TurnkeeperError: _explain,
                ClientDisconnect: lambda *_: Response(status_code=400),
            },
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        self.last_request = time.monotonic()
        await (self._turn_away(Headers(scope=scope)) or self._routes)(scope, receive, send_guarded)

    def _turn_away(self, headers: Headers) -> Response | None:
        host = headers.get("host", "")
        try:
            known = urlsplit(f"//{host}").hostname in self._hosts and "@" not in host
        except ValueError:
            known = False
        if not known:
            return PlainTextResponse("The console answers only as localhost or 127.0.0.1.", 421)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("The console answers only its own pages.", 403)
        return None

    async def _sign_in(self, request: Request) -> Response:
        form = await _form(request)
        if "code" in form:
            return JSONResponse({"ticket": self._sign_ins.redeem(form["code"])})
        key = form.get("key", "").strip()
        await self.connections.of(key, "")
        return JSONResponse({"ticket": self._sign_ins.issue(key)})

    async def _sign_out(self, request: Request) -> Response:
        self._sign_ins.revoke(_ticket(request))
        return Response(status_code=204)

    async def _visit(self, request: Request) -> Visit:
        key = self._sign_ins.key_of(_ticket(request))
        form = await _form(request) if request.method == "POST" else {}
        connection, caller = await self.connections.of(key, request.query_params.get("namespace", ""))
        return Visit(
            connection, caller, request.url.path, {**form, **request.query_params, **request.path_params}
        )

    def _acting(self, action: Action) -> Callable[[Request], Awaitable[Response]]:
        async def act(request: Request) -> Response:
            return JSONResponse(vars(await action(await self._visit(request))))

        return act

    def _showing(self, view: View) -> Callable[[Request], Awaitable[Response]]:
        async def show(request: Request) -> Response:
            if not _ticket(request):
                return HTMLResponse(rendering.frame())
            visit, version, seen = None, "", request.headers.get("if-none-match")
            try:
                visit = await self._visit(request)
                if view in _FROM_THE_LOG:
                    head = (await visit.events(1, newest_first=True)).head
                    version = f'"{head}-{int(time.time() / _UNCHANGED_SECONDS)}"'
                    if version == seen:
                        return Response(status_code=304)
                page = await view(visit)
            except turnkeeper.Unavailable:
                raise
            except turnkeeper.TurnkeeperError as error:
                problem = Page("problem.html", {"message": str(error), "status": _status(error)})
                return HTMLResponse(rendering.page(problem, visit), _status(error))
            if isinstance(page, Response):
                return page
            html = rendering.page(page, visit).encode()
            version = version or f'"{hashlib.sha256(html).hexdigest()[:32]}"'
            return (
                Response(status_code=304)
                if version == seen
                else HTMLResponse(html, headers={"etag": version})
            )

        return show


async def _no_such_page(visit: Visit) -> Page:
    raise turnkeeper.NotFound("The console has no page at this address.")


async def _explain(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), _status(error))


def _status(error: Exception) -> int:
    return _STATUSES.get(type(error), 409)


def _ticket(request: Request) -> str:
    return request.headers.get("authorization", "").removeprefix("Bearer").strip()


async def _form(request: Request) -> dict[str, str]:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > _MOST_FORM_BYTES:
            raise HTTPException(413, "That is too much. A body holds at most 1 MiB.")
    try:
        # Encoding finds a lone surrogate, which JSON can hold and protobuf cannot.
        return {name: text.encode().decode() for name, text in json.loads(data).items()}
    except (ValueError, AttributeError, RecursionError):
        raise HTTPException(400, "A form is a JSON object whose values are text.") from None
