"""The Erase call, and retention, which makes the same call on a schedule."""

import asyncio
import time
from collections.abc import Iterable
from typing import NamedTuple

from turnkeeper.v1 import forensics_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..core import erasure, ids, limits, reads, topics
from ..core.evolve import Projection
from ..core.refusals import Refusal, invalid, quoted
from ..core.rows import Dispatch
from ..core.state import State, Ticket
from ..events import kinds as ev
from ..store import erasure as stored
from ..store import log, projections
from .scope import Scope

_BODIES_AT_ONCE = 500
_DISPATCHES_AT_ONCE = 50


class _Body(NamedTuple):
    position: int
    size: int
    # An outcome that was passed on as a message is one body, of two dispatches.
    owners: tuple[str, ...]


async def erase(scope: Scope, request: api.EraseRequest) -> api.EraseResponse:
    id, token = limits.name("id", request.id), request.page_token
    if bool(id) == (request.finished_before_at > 0):
        raise invalid("id", "or `finished_before_at` says what to erase. Give one of them.")
    after = reads.page_position(token)
    if not id:
        return await _erase_finished(scope, request, log.END)
    dispatch, following = id.partition(".")[0], 0
    database, namespace = scope.database, scope.writer.id
    if ids.is_session(id):
        events = await log.events(
            database, namespace, _DISPATCHES_AT_ONCE, after=after, topic=topics.session(id)
        )
        found = bool(events or token)
        dispatches = [event.dispatch for event in events if isinstance(event, ev.Admitted)]
        following = events[-1].position if len(events) == _DISPATCHES_AT_ONCE else 0
    else:
        dispatches = [dispatch] if ids.is_dispatch(dispatch) else []
        found = bool(await _rows(scope, dispatches))
    if not found:
        raise Refusal(
            pb.REASON_NOT_FOUND,
            f"There is no dispatch or session {quoted(id)}. Run `turnkeeper why` to find its id.",
        )
    wanted = await _bodies_of(scope, dispatches)
    if not ids.is_session(id):
        await _require_unneeded(scope, {dispatch, *(owner for body in wanted for owner in body.owners)})
    response = await _erase(scope, wanted, request)
    response.next_page_token = str(following or "")
    return response


async def retain(scope: Scope, seconds: float) -> None:
    """Erases all that finished longer ago than this. A body that came later waits for a later sweep."""
    request = api.EraseRequest(finished_before_at=max(1, int((time.time() - seconds) * 1e6)))
    while token := (await _erase_finished(scope, request, request.finished_before_at)).next_page_token:
        request.page_token = token


async def _erase_finished(scope: Scope, request: api.EraseRequest, stored_before: int) -> api.EraseResponse:
    """Walks the bodies that are left, so a sweep takes no longer for all that earlier ones erased."""
    database, namespace = scope.database, scope.writer.id
    positions, following = await stored.stored_after(database, namespace, int(request.page_token or 0))
    events = await stored.events_at(database, namespace, positions)
    response = await _erase(scope, _bodies_in(events), request)
    if following and events and events[-1].at < stored_before:
        response.next_page_token = str(following)
    return response


def _bodies_in(events: Iterable[ev.Event]) -> list[_Body]:
    found = []
    for event in events:
        if event.body_size is not None:
            found.append(_Body(event.position, event.body_size, (event.dispatch,)))
        elif isinstance(event, ev.Admitted) and event.outcome_body:
            owners = (event.dispatch, event.provenance.cause)
            found.append(_Body(event.outcome_body, event.outcome_body_size, owners))
    return found


async def _bodies_of(scope: Scope, dispatches: list[str]) -> list[_Body]:
    database, namespace, after = scope.database, scope.writer.id, 0
    found: dict[int, _Body] = {}
    while dispatches and (
        events := await log.events(database, namespace, limits.LIST_ITEMS, after=after, dispatches=dispatches)
    ):
        found |= {body.position: body for body in _bodies_in(events)}
        after = events[-1].position
    return [found[position] for position in sorted(await stored.stored_among(database, namespace, found))]


async def _rows(scope: Scope, dispatches: Iterable[str]) -> dict[str, Dispatch]:
    """Read here, so that the writer does not wait for history."""
    tables = Projection()
    keys = [tables.dispatches.prefix + id for id in dispatches]
    await projections.fetch(scope.database, scope.writer.id, tables, keys)
    return {id: d for id, d in tables.dispatches.items() if d}


async def _require_unneeded(scope: Scope, dispatches: set[str]) -> None:
    rows = await _rows(scope, dispatches)

    def decide(state: State, ticket: Ticket, _: None) -> pb.Body:
        for id, reader in erasure.readers(state, rows.values()).items():
            problem = "has not ended" if reader == id else f"has a result that {reader} still needs"
            raise Refusal(
                pb.REASON_WRONG_STATE,
                f"{id} {problem}, so nothing was erased. Wait for {reader} to end, or cancel it.",
                dispatch=reader,
            )
        return pb.Body()

    await scope.decide(decide)


async def _erase(scope: Scope, wanted: list[_Body], request: api.EraseRequest) -> api.EraseResponse:
    response = api.EraseResponse()
    for start in range(0, len(wanted), _BODIES_AT_ONCE):
        # A caller that goes must not leave an erasure logged and not done.
        some = await asyncio.shield(_erase_some(scope, wanted[start : start + _BODIES_AT_ONCE], request))
        response.bodies += some.bodies
        response.bytes += some.bytes
        response.kept += some.kept
    return response


async def _erase_some(scope: Scope, wanted: list[_Body], request: api.EraseRequest) -> api.EraseResponse:
    rows = await _rows(scope, {owner for body in wanted for owner in body.owners})
    if before := request.finished_before_at:
        wanted = [body for body in wanted if 0 < rows[body.owners[0]].answered_at < before]
    free: list[_Body] = []

    def decide(state: State, ticket: Ticket, _: None) -> api.EraseResponse:
        needed = erasure.readers(state, rows.values()).keys()
        free[:] = [body for body in wanted if needed.isdisjoint(body.owners)]
        if free and not request.dry_run:
            erasure.erase(state, [body.position for body in free], ticket.caller.key_name)
        return api.EraseResponse(
            bodies=len(free), bytes=sum(b.size for b in free), kept=len(wanted) - len(free)
        )

    response = await scope.decide(decide) if wanted else api.EraseResponse()
    if free and not request.dry_run:
        await stored.remove(scope.database, scope.writer.id, [body.position for body in free])
    return response
