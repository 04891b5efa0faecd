"""The namespaces that the viewer's key is for."""

from turnkeeper.v1 import admin_pb2

from ..visit import Page, Visit

_PAGE = 100


async def namespaces(visit: Visit) -> Page:
    listed = (await visit.keeper.call(admin_pb2.ListNamespacesRequest())).namespaces
    names = [namespace.name for namespace in listed if namespace.name > visit["page"]]
    return Page("namespaces.html", {"names": names[:_PAGE], "next": len(names) > _PAGE and names[_PAGE - 1]})
