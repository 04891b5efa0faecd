"""A connection: all of a caller's calls, and workers, administration and reads."""

from __future__ import annotations

import os
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from turnkeeper import _requests
from turnkeeper._bodies import Body
from turnkeeper._caller import Caller
from turnkeeper._endpoint import Endpoint
from turnkeeper._errors import BadToken, Unavailable
from turnkeeper._line import Retries
from turnkeeper._results import EffectRecord, Receipt, dispatch_id
from turnkeeper.v1 import keeper_pb2

if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Iterable

    from typing_extensions import Unpack

    from turnkeeper._adopted import AdoptedRun
    from turnkeeper._endpoint import ConnectOptions
    from turnkeeper._line import Line
    from turnkeeper._requests import PolicyOptions
    from turnkeeper._worker import Worker
    from turnkeeper.v1 import admin_pb2, events_pb2, views_pb2

_PAGE_SIZE = 1000


def connect(address: str | None = None, **options: Unpack[ConnectOptions]) -> Keeper:
    """A connection, for `async with`. It dials at the first call.

    `address` is HOST:PORT, or several with commas between them. The default is TURNKEEPER_ADDRESS, and
    then 127.0.0.1:7411.
    """
    from turnkeeper._batch import BatchLine

    return Keeper(BatchLine(Endpoint(address, **options)))


class Keeper(Caller):
    def __init__(self, line: Line) -> None:
        self._line, self._token, self._halt = line, line.endpoint.token, None
        self._traceparent = os.environ.get("TRACEPARENT", "").encode("ascii", "replace").decode()

    async def __aenter__(self) -> Keeper:
        return self

    async def __aexit__(self, *raised: object) -> None:
        await self.disconnect()

    async def disconnect(self) -> None:
        """End the connection. (`close` ends a session.)"""
        await self._line.disconnect()

    def worker(
        self, capacity: int = 0, *, lease_seconds: float | None = None, name: str | None = None
    ) -> Worker:
        """A worker for at most `capacity` runs at once. 0 means no limit but each agent's `max_live`."""
        from turnkeeper._worker import Worker

        return Worker(self._line, capacity, lease_seconds, name)

    def adopt(self, token: str) -> AdoptedRun:
        """Act as a run whose lease someone else holds. This makes no call."""
        from turnkeeper._adopted import AdoptedRun

        if not token or not token.isascii():  # With no token, its calls would be made as this key.
            raise BadToken("The token is empty or garbled. Pass it exactly as the run was given it.")
        return AdoptedRun(self._line, token)

    async def policy(
        self, agent: str, *, unset: Iterable[str] = (), **policy: Unpack[PolicyOptions]
    ) -> views_pb2.Agent:
        """As an operator, set fields of an agent's policy or hand them back. A new agent is registered."""
        from turnkeeper.v1.admin_pb2 import SetPolicyRequest

        request = SetPolicyRequest(agent=agent, policy=_requests.policy(policy), unset=unset)
        changed: views_pb2.Agent = (await self._call(request)).agent
        return changed

    async def target_rule(
        self, pattern: str = "", agents: Iterable[str] = (), *, remove: bool = False
    ) -> list[admin_pb2.TargetRule]:
        """Let only `agents` hold the targets that match `pattern`. Returns all rules."""
        from turnkeeper.v1.admin_pb2 import SetTargetRuleRequest, TargetRule

        rule = TargetRule(pattern=pattern, agents=agents) if pattern else None
        return list((await self._call(SetTargetRuleRequest(rule=rule, remove=remove))).rules)

    async def release(self, dispatch: str | Receipt) -> Receipt:
        """Let a parked dispatch go on."""
        from turnkeeper.v1.admin_pb2 import ReleaseRequest

        return Receipt((await self._call(ReleaseRequest(dispatch=dispatch_id(dispatch)))).receipt)

    async def get_dispatch(self, dispatch: str | Receipt, *, agent: str = "") -> views_pb2.Dispatch:
        """A dispatch by its id or a run's; or, with `agent`, by its work key."""
        request = keeper_pb2.GetDispatchRequest(dispatch=dispatch_id(dispatch), agent=agent)
        found: views_pb2.Dispatch = (await self._call(request)).dispatch
        await self._line.fetch_bodies(found)
        return found

    async def get_body(self, ref: int) -> Body:
        return Body((await self._call(keeper_pb2.GetBodyRequest(ref=ref))).body)

    async def agents(self, agent: str = "", *, limit: int | None = None) -> list[views_pb2.Agent]:
        return await self._list(keeper_pb2.ListAgentsRequest(agent=agent), "agents", limit)

    async def sessions(
        self, agent: str = "", *, session: str = "", limit: int | None = None
    ) -> list[views_pb2.Session]:
        return await self._list(
            keeper_pb2.ListSessionsRequest(agent=agent, session=session), "sessions", limit
        )

    async def dispatches(
        self, /, agent: str = "", *, limit: int | None = None, **filters: Any
    ) -> list[views_pb2.Dispatch]:
        """What is unfinished, or what the fields of `ListDispatchesRequest` select."""
        request = keeper_pb2.ListDispatchesRequest(agent=agent, **filters)
        found = await self._list(request, "dispatches", limit)
        for dispatch in found if request.bodies else ():
            await self._line.fetch_bodies(dispatch)
        return found

    async def effects(self, dispatch: str | Receipt = "", *, limit: int | None = None) -> list[EffectRecord]:
        """A dispatch's effects; without one, every unknown effect."""
        found = await self._list(
            keeper_pb2.ListEffectsRequest(dispatch=dispatch_id(dispatch)), "effects", limit
        )
        for effect in found:
            await self._line.fetch_bodies(effect)
        return [EffectRecord(effect) for effect in found]

    async def events(self, /, *, limit: int | None = None, **filters: Any) -> list[events_pb2.Event]:
        """The log so far, or what the fields of `ListEventsRequest` select."""
        request = keeper_pb2.ListEventsRequest(**filters)
        found: list[events_pb2.Event] = []
        while limit is None or len(found) < limit:
            request.page_size = _page_size(limit, len(found))
            page = await self._call(request)
            if not page.events:
                break
            found += page.events
            if request.newest_first:
                request.before = found[-1].position
            else:
                request.after, request.before = found[-1].position, request.before or page.head + 1
        return found

    async def watch(self, after: int = 0) -> AsyncGenerator[events_pb2.Event, None]:
        """Each event above the position `after`, once and in order, across restarts, without end."""
        retries = None
        while True:
            try:
                async with aclosing(self._line.watch(keeper_pb2.WatchRequest(after=after))) as responses:
                    async for response in responses:
                        retries = None
                        for event in response.events:
                            after = event.position
                            yield event
                raise Unavailable("The server ended the stream of events.")
            except Unavailable as error:
                retries = retries or Retries(self._line, None)
                await self._line.sleep(retries.pause(error))

    async def _list(self, request: Any, field: str, limit: int | None) -> list[Any]:
        found: list[Any] = []
        while limit is None or len(found) < limit:
            request.page_size = _page_size(limit, len(found))
            page = await self._call(request)
            found += getattr(page, field)
            request.page_token = page.next_page_token
            if not request.page_token:
                break
        return found


def _page_size(limit: int | None, found: int) -> int:
    return _PAGE_SIZE if limit is None else min(_PAGE_SIZE, limit - found)
