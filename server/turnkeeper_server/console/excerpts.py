"""The start of a body, as text. A body is up to 1 MiB of any bytes, and a page may list fifty."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass

import turnkeeper
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

_LISTED_CHARACTERS = 600
# A list names a larger body by its size, and leaves it to the dispatch's own page.
_LISTED_BYTES = 64 * 1024
# A page asks again twice a second. This is also how long an erased body may still show.
_KEPT_SECONDS = 3.0


@dataclass(frozen=True)
class Excerpt:
    size: int
    text: str = ""
    cut: bool = False
    # Why there is no text: `binary`, `erased`, `hidden` or `large`.
    missing: str = ""


def excerpt(body: pb.Body, characters: int = _LISTED_CHARACTERS) -> Excerpt:
    if body.erased:
        return Excerpt(body.size, missing="erased")
    if body.size and not body.data:
        return Excerpt(body.size, missing="hidden")
    try:
        text = body.data.decode()
    except UnicodeDecodeError:
        return Excerpt(len(body.data), missing="binary")
    return Excerpt(len(body.data), text[:characters], cut=len(text) > characters)


class Excerpts:
    def __init__(self, keeper: turnkeeper.Keeper) -> None:
        self._keeper = keeper
        self._kept: dict[int, Excerpt] = {}
        self._kept_since = 0.0

    async def of(self, bodies: Iterable[pb.Body], *, allowed: bool) -> dict[int, Excerpt]:
        """By `ref`, for bodies that a list left out."""
        if time.monotonic() > self._kept_since + _KEPT_SECONDS:
            self._kept, self._kept_since = {}, time.monotonic()
        sizes = {body.ref: body.size for body in bodies if body.ref}
        if not allowed:
            return {ref: Excerpt(size, missing="hidden") for ref, size in sizes.items()}
        return dict(zip(sizes, await asyncio.gather(*map(self._one, sizes, sizes.values())), strict=True))

    async def _one(self, ref: int, size: int) -> Excerpt:
        if size > _LISTED_BYTES:
            return Excerpt(size, missing="large")
        if not (found := self._kept.get(ref)):
            found = self._kept[ref] = excerpt((await self._keeper.call(api.GetBodyRequest(ref=ref))).body)
        return found
