"""Calls about namespaces and keys."""

import re

from turnkeeper.v1 import admin_pb2 as admin
from turnkeeper.v1 import types_pb2 as pb

from ..core import limits, reads
from ..core.refusals import Refusal, invalid, quoted
from ..store import keys
from .access import LOCAL_KEY_NAME, hash_of, new_secret
from .scope import Scope

NAMESPACES = 10_000

# A namespace's name travels in metadata and in tokens.
NAMESPACE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
_KEY_NAME = re.compile(r"[a-z0-9][a-z0-9_.@-]{0,62}")
_ROLES = {role: name.removeprefix("ROLE_").lower() for name, role in admin.Role.items() if role}


def _require_roaming(scope: Scope) -> None:
    if not scope.access.roaming:
        raise Refusal(pb.REASON_FORBIDDEN, "This key is for one namespace. Use a key for all of them.")


async def create_namespace(
    scope: Scope, request: admin.CreateNamespaceRequest
) -> admin.CreateNamespaceResponse:
    _require_roaming(scope)
    name, existing = limits.name("name", request.name).lower(), scope.writers.roll.seats
    if not NAMESPACE_NAME.fullmatch(name):
        raise invalid("name", "is no name for a namespace. Use up to 63 letters, digits, `_` and `-`.")
    if name not in existing and len(existing) >= NAMESPACES:
        raise Refusal(pb.REASON_FULL, f"There are {NAMESPACES:,} namespaces already. Use another database.")
    await scope.writers.create(name)
    return admin.CreateNamespaceResponse(name=name)


async def list_namespaces(scope: Scope, request: admin.ListNamespacesRequest) -> admin.ListNamespacesResponse:
    names = sorted(scope.writers.roll.seats) if scope.access.roaming else [scope.writer.name]
    names, size = [name for name in names if name > request.page_token], reads.page_size(request.page_size)
    response = admin.ListNamespacesResponse(next_page_token=names[size - 1] if len(names) > size else "")
    for name in names[:size]:
        server = scope.writers.server_of(name)
        response.namespaces.add(name=name, writer=server.address if server else "")
    return response


def _namespace(scope: Scope, all_namespaces: bool) -> str:
    if all_namespaces:
        _require_roaming(scope)
    return keys.ALL if all_namespaces else scope.writer.name


def _key_name(given: str) -> str:
    name = limits.name("name", given).lower()
    if not _KEY_NAME.fullmatch(name):
        raise invalid("name", "is no name for a key. Use up to 63 letters, digits, `_`, `-`, `.` and `@`.")
    if name == LOCAL_KEY_NAME:
        raise invalid(
            "name", "is that of the file `key` in a server's home. Delete it and restart to replace it."
        )
    return name


def _shown(key: keys.Key) -> admin.Key:
    return admin.Key(**key._replace(role=f"ROLE_{key.role.upper()}")._asdict())


async def create_key(scope: Scope, request: admin.CreateKeyRequest) -> admin.CreateKeyResponse:
    namespace, name = _namespace(scope, request.all_namespaces), _key_name(request.name)
    if request.role not in _ROLES:
        raise invalid("role", "is no role. Give OPERATOR, USER, WORKER or READER.")
    if request.agents and request.role != admin.ROLE_WORKER:
        raise invalid("agents", "limits only a worker's key. Leave it out, or give the role WORKER.")
    limits.few("agents", request.agents, limits.SET_MEMBERS)
    agents = sorted({limits.agent_name("agents", agent) for agent in request.agents})
    key, secret = keys.Key(namespace, name, _ROLES[request.role], agents), new_secret()
    request_id = limits.name("request_id", request.request_id)
    made = await keys.create(scope.database, key, hash_of(secret), request_id)
    if made is None:
        raise Refusal(
            pb.REASON_WRONG_STATE,
            f"A key is or was named {quoted(name)}, and a name is never used twice. Choose another.",
        )
    await scope.writers.spread_word()
    return admin.CreateKeyResponse(key=_shown(made), secret=secret)


async def list_keys(scope: Scope, request: admin.ListKeysRequest) -> admin.ListKeysResponse:
    namespace, size = _namespace(scope, request.all_namespaces), reads.page_size(request.page_size)
    found = await keys.page(
        scope.database, namespace, limits.name("page_token", request.page_token), size + 1
    )
    token = found[size - 1].name if len(found) > size else ""
    return admin.ListKeysResponse(keys=map(_shown, found[:size]), next_page_token=token)


async def revoke_key(scope: Scope, request: admin.RevokeKeyRequest) -> admin.RevokeKeyResponse:
    namespace, name = _namespace(scope, request.all_namespaces), _key_name(request.name)
    revoked = await keys.revoke(scope.database, namespace, name)
    if revoked is None:
        where = f"of namespace {namespace}" if namespace else "for all namespaces"
        raise Refusal(
            pb.REASON_NOT_FOUND, f"No key {where} is named {quoted(name)}. List the keys to find it."
        )
    await scope.writers.spread_word()
    return admin.RevokeKeyResponse(key=_shown(revoked))


async def get_caller(scope: Scope, request: admin.GetCallerRequest) -> admin.GetCallerResponse:
    await scope.vouch()
    caller, here = scope.access.caller, scope.writer.name
    if caller.token:
        return admin.GetCallerResponse(namespace=here)
    key = keys.Key(
        keys.ALL if scope.access.roaming else here, caller.key_name, caller.role, sorted(caller.agents)
    )
    return admin.GetCallerResponse(key=_shown(key), namespace=here)
