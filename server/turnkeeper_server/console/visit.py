"""One request by someone who is signed in, and what a page answers it with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import turnkeeper
from turnkeeper.v1 import admin_pb2, views_pb2
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from .connections import Connection
from .excerpts import Excerpt


@dataclass(frozen=True)
class Page:
    template: str
    values: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Done:
    """An action's answer: where to go next, and what to say there."""

    location: str
    notice: str


@dataclass(frozen=True)
class Visit:
    connection: Connection
    caller: admin_pb2.GetCallerResponse
    path: str
    # Those of the path, the query and the form.
    fields: Mapping[str, str]

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "")

    def number(self, name: str) -> int:
        text = self[name] or "0"
        if not (text.isascii() and text.isdigit() and len(text) < 19):
            raise turnkeeper.Invalid(f"`{name}` in this address is not a number.")
        return int(text)

    @property
    def keeper(self) -> turnkeeper.Keeper:
        return self.connection.keeper

    # These choose what to offer. The server decides what is allowed.
    @property
    def is_reader(self) -> bool:
        return self.caller.key.role == admin_pb2.ROLE_READER

    @property
    def is_operator(self) -> bool:
        return self.caller.key.role == admin_pb2.ROLE_OPERATOR

    @property
    def is_person(self) -> bool:
        return self.caller.key.role in (admin_pb2.ROLE_OPERATOR, admin_pb2.ROLE_USER)

    def url(self, path: str, /, **query: object) -> str:
        """An address in the same namespace."""
        given = {name: value for name, value in ({"namespace": self["namespace"]} | query).items() if value}
        return f"{path}?{urlencode(given)}" if given else path

    async def excerpts(self, bodies: Iterable[pb.Body]) -> dict[int, Excerpt]:
        return await self.connection.excerpts.of(bodies, allowed=not self.is_reader)

    async def messages(self, dispatches: Iterable[views_pb2.Dispatch]) -> dict[int, Excerpt]:
        return await self.excerpts(dispatch.message.body for dispatch in dispatches)

    async def dispatch(self, id: str) -> views_pb2.Dispatch:
        found: views_pb2.Dispatch = (await self.keeper.call(api.GetDispatchRequest(dispatch=id))).dispatch
        return found

    async def dispatches(self, size: int, **filters: Any) -> api.ListDispatchesResponse:
        page: api.ListDispatchesResponse = await self.keeper.call(
            api.ListDispatchesRequest(page_size=size, **filters)
        )
        return page

    async def events(self, size: int, **filters: Any) -> api.ListEventsResponse:
        page: api.ListEventsResponse = await self.keeper.call(
            api.ListEventsRequest(page_size=size, **filters)
        )
        return page
