"""Calling the one upstream: each request at most once, and with nothing that was meant for the gate."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from turnkeeper.gates.http.credential import Credential
from turnkeeper.gates.tokens import token_in

_HOP_BY_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
}
# The last three would have some upstreams serve another path or host than the one that the gate judged.
_NOT_FORWARDED = {"host", "expect", "content-length", "x-original-url", "x-rewrite-url", "x-forwarded-host"}
_DECODED = ("gzip", "deflate", "br", "zstd")
# Below any common server's limit: a connection that closes just as it is reused makes an effect unknown.
_IDLE_SECONDS = 1.0


class NotSent(Exception):
    """No connection was made, so the upstream has seen nothing."""


class NoAnswer(Exception):
    """The upstream may have seen the request."""


# What reading an answer's body can raise.
BROKEN = (aiohttp.ClientError, asyncio.TimeoutError)


@dataclass
class Reply:
    status: int
    headers: CIMultiDict[str]
    body: bytes = b""
    # What follows `body`, if it is not all.
    rest: AsyncIterator[bytes] | None = None
    source: aiohttp.ClientResponse | None = None

    def close(self) -> None:
        if self.source:
            self.source.release()

    def serialized(self) -> bytes:
        kept = (f"{name}: {value}" for name, value in self.headers.items() if name.lower() != "set-cookie")
        return "\n".join([str(self.status), *kept, "", ""]).encode(errors="surrogateescape") + self.body

    @classmethod
    def parse(cls, serialized: bytes) -> Reply:
        head, _, body = serialized.partition(b"\n\n")
        status, *lines = head.decode(errors="surrogateescape").split("\n")
        return cls(int(status), CIMultiDict(line.partition(": ")[::2] for line in lines), body)


def parse_url(text: str) -> URL:
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    # The text may hold a password, so it is not quoted.
    if url.user or url.password:
        raise ValueError("Keep the password off the command line: put it in the --credential file.")
    if url.scheme not in ("http", "https") or not url.host or url.query_string or url.fragment:
        raise ValueError("Give a URL with no query, such as https://jira.example.com/rest/api/2.")
    return url


class Upstream:
    def __init__(self, url: URL, credential: Credential, timeout: float) -> None:
        self.base, self.timeout, self._credential = str(url).rstrip("/"), timeout, credential
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(connect=min(timeout / 2, 10)),
        )

    async def close(self) -> None:
        await self._session.close()

    async def call(
        self, request: web.BaseRequest, body: object, added: Mapping[str, str], *, again: bool
    ) -> Reply:
        """The answer's head. A redirect is the caller's to follow, so the credential goes nowhere else."""
        headers = CIMultiDict(
            (name, value)
            for name, value in _end_to_end(request.headers.items())
            if not (
                name.lower() in _NOT_FORWARDED
                or name.lower().startswith("turnkeeper-")
                or token_in(name, value)
            )
        )
        headers.update({"Accept-Encoding": "identity", **self._credential.headers})
        headers.update(added)
        url = URL(self.base + request.rel_url.raw_path_qs, encoded=True)
        try:
            response = await self._session.request(
                request.method,
                url,
                headers=headers,
                data=body,
                allow_redirects=False,
                middlewares=() if again else (_never_again,),
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise NotSent(f"The gate cannot connect to the upstream ({type(error).__name__}).") from None
        except aiohttp.ClientError as error:  # Its text may quote the request.
            raise NoAnswer(f"The upstream broke off ({type(error).__name__}).") from None
        rest = self._credential.mask_stream(response.content.iter_any())
        return Reply(response.status, self._shown(response), rest=rest, source=response)

    def _shown(self, response: aiohttp.ClientResponse) -> CIMultiDict[str]:
        hidden = {"set-cookie"} if self._credential.headers else set()  # A session is a way round the gate.
        if response.headers.get("content-encoding", "").lower() in _DECODED:
            hidden |= {"content-encoding", "content-length"}
        return CIMultiDict(
            (name, self._credential.mask(value.encode(errors="surrogateescape")).decode(errors="replace"))
            for name, value in _end_to_end(response.headers.items())
            if name.lower() not in hidden
        )


def _end_to_end(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    listed = ",".join(value for name, value in headers if name.lower() == "connection")
    dropped = _HOP_BY_HOP | {name.strip().lower() for name in listed.split(",")}
    return [(name, value) for name, value in headers if name.lower() not in dropped]


async def _never_again(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """On these errors aiohttp would send a PUT or DELETE once more."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise NoAnswer(f"The upstream broke off ({type(error).__name__}).") from None
