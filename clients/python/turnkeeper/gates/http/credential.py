"""The upstream's credential, which the gate adds to each request and keeps out of each answer."""

from __future__ import annotations

import re
from collections.abc import AsyncIterable, AsyncIterator

from turnkeeper.gates.tokens import basic_credentials

# Masking a shorter one would garble ordinary text.
_SHORTEST_SECRET = 8


class Credential:
    def __init__(self, lines: str = "") -> None:
        """`lines` are headers, such as `Authorization: Bearer …`. An error never quotes them."""
        self.headers: dict[str, str] = {}
        for number, line in enumerate(map(str.strip, lines.splitlines()), 1):
            if header := re.fullmatch(r"([\w-]+)\s*:\s*([!-~][ -~]*)", line, re.ASCII):
                self.headers[header[1]] = header[2]
            elif line and not line.startswith("#"):
                raise ValueError(f"Line {number} is not a header, such as `Authorization: Bearer SECRET`.")
        secrets = set()
        for value in self.headers.values():
            secrets |= {value.split()[-1], *basic_credentials(value).split(":", 1)[1:]}
        self._secrets = [secret.encode() for secret in secrets if len(secret) >= _SHORTEST_SECRET]

    def mask(self, data: bytes) -> bytes:
        """At the same length, so that Content-Length stays true."""
        for secret in self._secrets:
            data = data.replace(secret, b"*" * len(secret))
        return data

    async def mask_stream(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        """Holds back only an end that could be the start of a secret, so that events flow as they come."""
        held = b""
        async for chunk in chunks:
            data = self.mask(held + chunk)
            starts = (n for secret in self._secrets for n in range(len(secret)) if data.endswith(secret[:n]))
            cut = len(data) - max(starts, default=0)
            held = data[cut:]
            if cut:
                yield data[:cut]
        if held:
            yield held
