"""A request's body, taken in whole before anything is decided: its digest says whether it is a repeat."""

from __future__ import annotations

import hashlib
import re
import tempfile
from collections.abc import AsyncIterator

from aiohttp import web

from turnkeeper.gates.refusals import GateRefused

METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
# The headers that say what is to be done. Others, such as dates and request ids, differ from try to try.
_MEANINGFUL = (
    *("content-type", "content-encoding", "content-range", "if-match", "if-none-match"),
    *("destination", "soapaction", "x-amz-target", "x-amz-copy-source", *METHOD_OVERRIDES),
)
_IN_MEMORY_BYTES = 1 << 20


class Upload:
    def __init__(self, request: web.BaseRequest, upstream: str) -> None:
        self._request = request
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self.size = 0
        # A form's boundary is made up anew for each try.
        boundary = re.search(
            r'(?i)^multipart/.*\bboundary="?([^";\s]+)', request.headers.get("content-type", "")
        )
        self._boundary = b"--" + boundary[1].encode(errors="surrogateescape") if boundary else b""
        headers = {name: request.headers.get(name) for name in _MEANINGFUL}
        if boundary:
            headers["content-type"] = request.content_type
        self._digest = hashlib.sha256(ascii((upstream, request.method, request.raw_path, headers)).encode())

    async def receive(self, limit: int) -> bytes:
        """Returns the digest of the request."""
        too_large = GateRefused("TOO_LARGE", f"The body is over this gate's limit of {limit:,} bytes.")
        if (self._request.content_length or 0) > limit:
            raise too_large
        if self._request.headers.get("expect", "").lower() == "100-continue" and self._request.transport:
            self._request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        undigested = b""
        async for chunk in self._request.content.iter_any():
            self.size += len(chunk)
            if self.size > limit:
                raise too_large
            self._file.write(chunk)
            if self._boundary:
                data = (undigested + chunk).replace(self._boundary, b"\0")
                chunk, undigested = data[: -len(self._boundary)], data[-len(self._boundary) :]
            self._digest.update(chunk)
        self._digest.update(undigested)
        return self._digest.digest()

    def content(self) -> bytes | AsyncIterator[bytes] | None:
        self._file.seek(0)
        return self._chunks() if self.size > _IN_MEMORY_BYTES else self._file.read() or None

    async def _chunks(self) -> AsyncIterator[bytes]:
        while chunk := self._file.read(1 << 18):
            yield chunk

    def close(self) -> None:
        self._file.close()
