"""Calls about namespaces themselves."""

import re

from turnkeeper.v1 import admin_pb2
from turnkeeper.v1 import types_pb2 as pb

from ..core.refusals import Refusal, invalid
from .scope import Scope

# A namespace's name travels in metadata and in tokens.
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")


async def create_namespace(
    scope: Scope, request: admin_pb2.CreateNamespaceRequest
) -> admin_pb2.CreateNamespaceResponse:
    if not scope.access.roaming:
        raise Refusal(pb.REASON_FORBIDDEN, "This key is for one namespace. Use a key for all of them.")
    name = request.name.strip().lower()
    if not _NAME.fullmatch(name):
        raise invalid("name", "is no name for a namespace. Use up to 63 letters, digits, `_` and `-`.")
    await scope.writers.create(name)
    return admin_pb2.CreateNamespaceResponse(name=name)
