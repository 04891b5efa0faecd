"""OpenClaw's `inputProvenance` as Turnkeeper's provenance, and back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from turnkeeper import Message

# The sender of whatever OpenClaw does not attribute to a person or a session.
_RUNTIME = "openclaw"
_KIND, _SOURCE_SESSION = "openclaw.kind", "openclaw.source_session"
_KINDS = {"user": "external_user", "system": "internal_system"}


def agent_of(session_key: str | None) -> str:
    """The `main` of `agent:main:slack:channel:c1`."""
    scope, _, rest = (session_key or "").partition(":")
    return rest.partition(":")[0] if scope == "agent" else ""


def as_options(turn: dict[str, Any]) -> dict[str, Any]:
    """Options of `enter`. A turn with no provenance is a person's only if a channel names its sender."""
    given = turn.get("inputProvenance") or {}
    kind = given.get("kind") or ("external_user" if turn.get("senderId") else "internal_system")
    source = given.get("sourceSessionKey")
    return {
        "sender": None if kind == "external_user" else agent_of(source) or _RUNTIME,
        "source_channel": given.get("sourceChannel") or turn.get("channel"),
        "source_tool": given.get("sourceTool"),
        "labels": {_KIND: kind} | ({_SOURCE_SESSION: source} if source else {}),
    }


def as_input_provenance(message: Message, source_session_key: str = "") -> dict[str, str]:
    """`source_session_key` is OpenClaw's name for the message's `source_session`."""
    origin = message.provenance
    kind = _KINDS.get(origin.kind, "inter_session")
    # A label is the caller's word. It may lower a message's standing, and never make it a person's.
    if message.labels.get(_KIND) == "internal_system":
        kind = "internal_system"
    fields = {
        "kind": kind,
        "sourceSessionKey": source_session_key or message.labels.get(_SOURCE_SESSION, ""),
        "sourceChannel": origin.declared_channel,
        "sourceTool": origin.declared_tool,
    }
    return {name: value for name, value in fields.items() if value}
