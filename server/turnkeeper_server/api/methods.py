"""The one table of RPCs: who may call each, and what serves it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from turnkeeper.v1 import admin_pb2, forensics_pb2, keeper_pb2

from ..core.machine import COMMANDS, Command
from . import diagnosis, erasure, exports, history, tenancy, why
from .scope import Scope

SERVICES = (
    keeper_pb2.DESCRIPTOR.services_by_name["KeeperService"],
    admin_pb2.DESCRIPTOR.services_by_name["AdminService"],
    forensics_pb2.DESCRIPTOR.services_by_name["ForensicsService"],
)

# The roles that may make a call with no token in it. With a token, the caller is that run.
_ONLY_RUNS: frozenset[str] = frozenset()
_OPERATORS = frozenset({"operator"})
_PEOPLE = _OPERATORS | {"user"}
_SENDERS = _PEOPLE | {"worker"}
# `run` is the bearer of a token. It may keep the lease of its own Enter, and read.
_HOLDERS = _SENDERS | {"run"}
_READERS = _HOLDERS | {"reader"}

ROLES: dict[str, frozenset[str]] = {
    **dict.fromkeys(("Send", "Spawn", "Resume", "Enter", "Cancel", "CloseSession", "Note"), _SENDERS),
    **dict.fromkeys(
        ("Acknowledge", "Complete", "Progress", "BeginEffect", "FinishEffect", "Check"), _ONLY_RUNS
    ),
    **dict.fromkeys(("Poll", "Renew", "GetBody"), _HOLDERS),
    **dict.fromkeys(("Wait", "GetDispatch", "ListAgents", "ListSessions", "ListDispatches"), _READERS),
    **dict.fromkeys(("ListEffects", "ListEvents", "Watch"), _READERS),
    **dict.fromkeys(("ResolveEffect", "SetPolicy", "SetTargetRule", "CreateNamespace"), _OPERATORS),
    **dict.fromkeys(("CreateKey", "ListKeys", "RevokeKey"), _OPERATORS),
    **dict.fromkeys(("Why", "GetStatistics"), _READERS),
    **dict.fromkeys(("Diagnose", "Export", "Erase"), _OPERATORS),
    "Release": _PEOPLE,
    "ListNamespaces": _READERS - {"run"},
    "GetCaller": _READERS,
}

Handler = Callable[[Scope, Any], Awaitable[Message]]
Streamer = Callable[[Scope, Any], AsyncIterator[Message]]

# Those that are not a single command of the core.
_HANDLERS: dict[str, Handler] = {
    "GetBody": history.get_body,
    "ListSessions": history.list_sessions,
    "ListDispatches": history.list_dispatches,
    "ListEffects": history.list_effects,
    "ListEvents": history.list_events,
    "CreateNamespace": tenancy.create_namespace,
    "ListNamespaces": tenancy.list_namespaces,
    "CreateKey": tenancy.create_key,
    "ListKeys": tenancy.list_keys,
    "RevokeKey": tenancy.revoke_key,
    "GetCaller": tenancy.get_caller,
    "Why": why.why,
    "GetStatistics": diagnosis.get_statistics,
    "Diagnose": diagnosis.diagnose,
    "Export": exports.export,
    "Erase": erasure.erase,
}
STREAMERS: dict[str, Streamer] = {"Watch": history.watch}


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    path: str
    parse: Callable[[bytes], Any]
    roles: frozenset[str]
    token_of: Callable[[Any], str] | None
    command: Command | None
    handler: Handler | None


def _method(described: MethodDescriptor) -> Method:
    name, fields = described.name, described.input_type.fields_by_name
    token_of = (
        attrgetter("token") if "token" in fields else attrgetter("call.token") if "call" in fields else None
    )
    parse = GetMessageClass(described.input_type).FromString
    path = f"/{described.containing_service.full_name}/{name}"
    return Method(name, path, parse, ROLES[name], token_of, COMMANDS.get(name), _HANDLERS.get(name))


METHODS = {
    described.name: _method(described)
    for service in SERVICES
    for described in service.methods
    if described.name != "Batch"
}
