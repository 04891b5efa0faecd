"""Lists of dispatches, and all about one."""

import asyncio

from starlette.responses import Response

import turnkeeper
from turnkeeper.v1 import keeper_pb2 as api

from ..visit import Page, Visit

_PAGE = 50
LISTS = {"": "Unfinished", "running": "Running", "parked": "Parked", "unsuccessful": "Stalled or failed"}


async def dispatches(visit: Visit) -> Page:
    if (show := visit["show"]) not in LISTS:
        raise turnkeeper.NotFound("The console has no such list.")
    page = await visit.dispatches(_PAGE, page_token=visit["page"], **({show: True} if show else {}))
    return Page(
        "dispatches.html",
        {
            "lists": LISTS,
            "dispatches": page.dispatches,
            "next": page.next_page_token,
            "texts": await visit.messages(page.dispatches),
        },
    )


async def dispatch(visit: Visit) -> Page:
    found = await visit.dispatch(visit["id"])
    id = found.receipt.dispatch
    calls, effects = await asyncio.gather(
        visit.dispatches(_PAGE, parent=id, page_token=visit["calls"]),
        visit.keeper.call(api.ListEffectsRequest(dispatch=id, page_size=_PAGE, page_token=visit["effects"])),
    )
    texts = await visit.messages(calls.dispatches)
    return Page("dispatch.html", {"d": found, "calls": calls, "effects": effects, "texts": texts})


async def download(visit: Visit) -> Response:
    """Never under its own content type, which a browser might run."""
    found = await visit.dispatch(visit["id"])
    body = found.receipt.outcome.body if visit["of"] == "outcome" else found.message.body
    if body.ref:
        body = (await visit.keeper.call(api.GetBodyRequest(ref=body.ref))).body
    if body.erased:
        raise turnkeeper.NotFound("That body was erased.")
    return Response(body.data, media_type="application/octet-stream")
