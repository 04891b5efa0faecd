"""The Export call."""

from turnkeeper.v1 import forensics_pb2 as api

from ..core import limits
from ..core.refusals import invalid
from ..events.messages import to_message
from ..store import bodies, log
from .scope import Scope

_PAGE_EVENTS = 4_096
# A body's content type, and its entry.
_BODY_FRAMING_BYTES = limits.NAME_BYTES + 32


async def export(scope: Scope, request: api.ExportRequest) -> api.ExportResponse:
    # Once this is answered, every event up to its head is committed, and that is the end of a commit.
    page = await scope.decide(
        lambda state, ticket, _: api.ExportResponse(
            namespace=state.namespace, tag=state.tokens.tag, head=state.position
        )
    )
    if not 0 <= request.after <= (request.head or page.head) <= page.head:
        raise invalid("head", f"or `after` is beyond the log, which ends at {page.head}. Start again from 0.")
    page.head = request.head or page.head
    database, namespace = scope.database, scope.writer.id
    room, wanted = limits.ANSWER_BYTES, set()
    for event in await log.events(
        database, namespace, _PAGE_EVENTS, after=request.after, before=page.head + 1
    ):
        with_body = event.body_size is not None and not request.without_bodies
        message = to_message(event)
        room -= message.ByteSize() + 4 + (message.body_size + _BODY_FRAMING_BYTES if with_body else 0)
        if room < 0 and page.events:
            break
        page.events.append(message)
        if with_body:
            wanted.add(event.position)
    for row in (await bodies.rows(database, namespace, wanted)).values() if wanted else ():
        for position in row.keys() & wanted:
            body = page.bodies[position]
            body.content_type, body.data = row[position]
    return page
