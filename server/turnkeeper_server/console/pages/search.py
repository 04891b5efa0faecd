"""`why`, with links."""

from turnkeeper.v1 import forensics_pb2

from ..visit import Page, Visit


async def search(visit: Visit) -> Page:
    text = visit["q"].strip()
    why = await visit.keeper.call(forensics_pb2.WhyRequest(text=text)) if text else None
    return Page("search.html", {"text": text, "why": why})
