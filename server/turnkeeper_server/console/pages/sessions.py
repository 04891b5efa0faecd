"""Sessions, and the messages of one."""

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import views_pb2

from ..visit import Page, Visit

_SESSIONS = 50
_MESSAGES = 20


async def one_session(visit: Visit, id: str) -> views_pb2.Session:
    # A blank id is refused, where an empty one would list them all.
    page: api.ListSessionsResponse = await visit.keeper.call(api.ListSessionsRequest(session=id or " "))
    return page.sessions[0]


async def sessions(visit: Visit) -> Page:
    request = api.ListSessionsRequest(
        agent=visit["agent"].strip(), page_size=_SESSIONS, page_token=visit["page"]
    )
    page = await visit.keeper.call(request)
    return Page("sessions.html", {"sessions": page.sessions, "next": page.next_page_token})


async def session(visit: Visit) -> Page:
    found = await one_session(visit, visit["id"])
    page = await visit.dispatches(_MESSAGES, session=found.id, page_token=visit["page"])
    bodies = [body for d in page.dispatches for body in (d.message.body, d.receipt.outcome.body)]
    return Page(
        "session.html",
        {
            "session": found,
            "dispatches": page.dispatches,
            "next": page.next_page_token,
            "texts": await visit.excerpts(bodies),
        },
    )
