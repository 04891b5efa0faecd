"""Reads that reach into history: Postgres finds what is meant, and the writer says how it stands now."""

from collections.abc import AsyncIterator
from typing import TypeVar

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..core import limits, lookup, reads, topics
from ..core.refusals import Refusal, invalid
from ..events import kinds as ev
from ..store import bodies, log, namespaces, projections
from .scope import Scope

# A follower also looks by itself, in case the commit was another server's.
_FOLLOW_SECONDS = 1.0
_SECRET_DIGESTS = {"request_digest", "body_digest", "content_digest", "digest"}

_WithEvents = TypeVar("_WithEvents", api.ListEventsResponse, api.WatchResponse)


async def get_body(scope: Scope, request: api.GetBodyRequest) -> api.GetBodyResponse:
    await scope.vouch()
    response = api.GetBodyResponse(body=pb.Body(ref=request.ref))
    await bodies.fill(scope.database, scope.writer.id, [response.body])
    if response.body.erased:
        found = await log.events(scope.database, scope.writer.id, 1, after=max(0, request.ref - 1))
        if not (found and found[0].position == request.ref and found[0].body_size is not None):
            raise Refusal(pb.REASON_NOT_FOUND, f"There is no body {request.ref}. Pass the `ref` of a Body.")
        response.body.size = found[0].body_size
    return response


async def list_sessions(scope: Scope, request: api.ListSessionsRequest) -> api.ListSessionsResponse:
    if request.session:
        return await scope.decide(
            lambda state, ticket, _: reads.sessions(
                state, ticket, [lookup.session(state, request.session, request.agent).id], ""
            )
        )
    size = reads.page_size(request.page_size)
    if request.agent:
        topic = topics.sessions(limits.agent_name("agent", request.agent))
        opened = await _newest_on(scope, topic, request.page_token, size + 1)
        ids = [event.session for event in opened if isinstance(event, ev.SessionOpened)]
        tokens = [str(event.position) for event in opened]
    else:
        before = limits.name("page_token", request.page_token)
        ids = tokens = await projections.sessions(scope.database, scope.writer.id, before, size + 1)
    token = tokens[size - 1] if len(ids) > size else ""
    return await scope.decide(
        lambda state, ticket, _: reads.sessions(state, ticket, ids[:size], token, tokens)
    )


async def _newest_on(scope: Scope, topic: str, token: str, limit: int) -> list[ev.Event]:
    before = reads.page_position(token) or log.END
    return await log.events(
        scope.database, scope.writer.id, limit, before=before, newest_first=True, topic=topic
    )


async def list_dispatches(scope: Scope, request: api.ListDispatchesRequest) -> api.ListDispatchesResponse:
    if not (request.session or request.unsuccessful):
        return await scope.decide(reads.list_dispatches, request)
    topic, size = topics.UNSUCCESSFUL, reads.page_size(request.page_size)
    if request.session:
        named = api.ListSessionsRequest(session=request.session, agent=request.agent)
        topic = topics.session((await list_sessions(scope, named)).sessions[0].id)
    # A session's topic also has its opening and its closing.
    events = await _newest_on(scope, topic, request.page_token, size + 3)
    found = [event for event in events if isinstance(event, ev.Admitted | ev.Finished)]
    ids, tokens = [event.dispatch for event in found[:size]], [str(event.position) for event in found[:size]]
    if len(found) <= size:
        tokens[-1:] = [""]
    return await scope.decide(lambda state, ticket, _: reads.dispatches(state, ticket, request, ids, tokens))


async def list_effects(scope: Scope, request: api.ListEffectsRequest) -> api.ListEffectsResponse:
    if request.dispatch:
        return await scope.decide(reads.effects_of_dispatch, request)
    size, after = reads.page_size(request.page_size), request.page_token
    if "\0" in after:
        raise reads.strange_token()
    ids = await projections.unknown_effects(scope.database, scope.writer.id, after, size + 1)
    token = ids[size - 1] if len(ids) > size else ""
    return await scope.decide(lambda state, ticket, _: reads.effects(state, ticket, ids[:size], token))


async def list_events(scope: Scope, request: api.ListEventsRequest) -> api.ListEventsResponse:
    limits.few("dispatches", request.dispatches, limits.LIST_ITEMS)
    if request.dispatches and request.topic:
        raise invalid("topic", "cannot be combined with `dispatches`. Give one of them.")
    kind, _, name = request.topic.partition(":")
    topic = limits.name("topic", kind) + (":" + "=".join(_topic_names(name)) if name else "")
    await scope.vouch()
    events = await log.events(
        scope.database,
        scope.writer.id,
        reads.page_size(request.page_size),
        after=request.after,
        before=request.before or log.END,
        newest_first=request.newest_first,
        dispatches=[limits.required("dispatches", id) for id in request.dispatches],
        topic=topic,
    )
    head = await namespaces.position(scope.database, scope.writer.id)
    return _show(scope, events, api.ListEventsResponse(head=head))


def _topic_names(name: str) -> list[str]:
    return [limits.name("topic", part) for part in name.split("=", 1)]


async def watch(scope: Scope, request: api.WatchRequest) -> AsyncIterator[api.WatchResponse]:
    after = request.after
    while True:
        await scope.vouch()
        seen = scope.writer.position
        events = await log.events(scope.database, scope.writer.id, limits.LIST_ITEMS, after=after)
        if events:
            response = _show(scope, events, api.WatchResponse())
            after = response.events[-1].position
            yield response
        else:
            await scope.writer.passes(seen, _FOLLOW_SECONDS)


def _show(scope: Scope, events: list[ev.Event], response: _WithEvents) -> _WithEvents:
    """As many as fit in an answer. A reader gets no digests, with which it could test guesses at a body."""
    shown, is_reader = response.events, scope.access.caller.role == "reader"
    for event in events:
        if is_reader:
            for name in _SECRET_DIGESTS.intersection(event.__struct_fields__):
                setattr(event, name, b"")
        event.fill(shown.add())
    while len(shown) > 1 and response.ByteSize() > limits.ANSWER_BYTES:
        del shown[len(shown) // 2 :]
    return response
