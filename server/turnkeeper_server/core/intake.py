"""A Send, Spawn, Resume or Enter in normal form: checked against the limits, and digested."""

import sys
from collections.abc import Callable, Container
from functools import partial
from hashlib import sha256
from typing import Any

import msgspec
from google.protobuf.descriptor import FieldDescriptor

from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

from ..events import kinds as ev
from . import agents, ids, limits
from .refusals import Refusal, invalid, quoted
from .state import Caller

SEND, SPAWN, RESUME, ENTER = "send", "spawn", "resume", "enter"

Request = api.SendRequest | api.SpawnRequest | api.ResumeRequest | api.EnterRequest

_encode = msgspec.msgpack.Encoder().encode
_NAMES = ("key", "session", "after", "source_channel", "source_tool")


def digest(data: bytes) -> bytes:
    return sha256(data).digest()[:16]


def _known(values: Container[int], field: str, value: int) -> int:
    if value not in values:
        raise invalid(field, f"is {value}, which this server does not know. Upgrade the server.")
    return value


def _normalizer(field: FieldDescriptor) -> Callable[[str, Any], object]:
    if field.is_repeated:
        return limits.labels if field.message_type else limits.name_set
    if field.type == field.TYPE_STRING:
        return limits.name if field.name in _NAMES else limits.agent_name
    if field.enum_type:
        return partial(_known, set(field.enum_type.values_by_number))
    assert not field.message_type, f"{field.name} needs a normal form"
    return lambda _, value: value


# From the descriptor, so that a field added to Work is checked and digested with no change here.
_FIELDS = {
    field: (sys.intern(field.name), field.number, _normalizer(field))
    for field in pb.Work.DESCRIPTOR.fields
    if field.name != "body"
}


def _normalized(given: pb.Work) -> tuple[ev.Work, list[tuple[int, object]]]:
    """Also returns each field that is set, with its number."""
    work = ev.Work()
    fields: list[tuple[int, object]] = []
    for field, value in given.ListFields():
        if known := _FIELDS.get(field):
            name, number, normal = known
            setattr(work, name, value := normal(name, value))
            fields.append((number, list(value.items()) if type(value) is dict else value))
    return work, fields


class Intake:
    """Needs no state, so it is made once however often the call is decided."""

    __slots__ = (
        "body",
        "body_digest",
        "call",
        "child",
        "content_digest",
        "identity",
        "lease",
        "origin",
        "request_digest",
        "request_id",
        "sender",
        "token",
        "verb",
        "work",
    )

    def __init__(self, verb: str, caller: Caller, request: Request) -> None:
        self.verb = verb
        given = request.work
        self.call = call = request.call
        self.child = verb == SPAWN
        self.lease: api.Lease | None = None
        if type(request) is api.EnterRequest:
            self.child, self.lease = request.child, request.lease
        self.token = call.token
        self.body = body = limits.body("body", given.body)
        self.body_digest = digest(body[1]) if body else b""
        self.work, fields = _normalized(given)
        self._check()
        self._identify(caller)

        described = _encode((verb, self.child, body and body[0], self.body_digest, fields))
        self.content_digest = self.request_digest = digest(described)
        self.request_id = limits.name("request_id", call.request_id)
        if call.again or call.allow_duplicate or self.sender:
            options = _encode((self.identity, call.again, call.allow_duplicate))
            self.request_digest = digest(self.content_digest + options)
        limits.seconds("timeout_seconds", call.timeout_seconds)

    def _check(self) -> None:
        work = self.work
        if not work.agent and not ids.is_session(work.session):
            raise invalid("agent", "is empty. Name the agent that is to get this.")
        if work.session or work.fork:
            if self.child:
                raise invalid(
                    "session", "cannot be chosen for a spawn, which makes its own. Use Send or Resume."
                )
            if work.fork and (work.session or self.verb == RESUME):
                raise invalid(
                    "fork", "makes a new session, so it goes with neither `session` nor Resume. Drop it."
                )
        if work.max_exchanges or work.steer_reply:
            limits.within("max_exchanges", work.max_exchanges, 0, limits.EXCHANGES)
            if work.reply != pb.REPLY_INBOX:
                raise invalid(
                    "reply", "must be INBOX for `max_exchanges` or `steer_reply`. Set it, or drop those."
                )
        if not self.token and work.reply in (pb.REPLY_JOIN, pb.REPLY_INBOX):
            raise invalid(
                "reply", "returns to a run, and this call has no token. Use INLINE, or NONE and Wait."
            )
        if self.lease is not None and (work.reply == pb.REPLY_INLINE or work.if_busy == pb.IF_BUSY_STEER):
            raise invalid(
                "work",
                "of an Enter is run by its caller, so it can be neither INLINE nor steered. Use Send.",
            )
        if work.key_ttl_seconds:
            limits.seconds("key_ttl_seconds", work.key_ttl_seconds)

    def _identify(self, caller: Caller) -> None:
        """Who calls, when no token says. `identity` keeps a person and an agent of one name apart."""
        call = self.call
        sender, is_person = call.sender, caller.role in ("operator", "user")
        if call.as_user and (self.token or not is_person):
            raise Refusal(
                pb.REASON_FORBIDDEN,
                f"{'A run' if self.token else f'The key {quoted(caller.key_name)}'} cannot send as a person. "
                "Leave out `as_user`; to pass on a person's words, say so in the body.",
            )
        self.origin = pb.ORIGIN_INTER_SESSION
        if self.token:
            self.sender = self.identity = ""
        elif is_person and (call.as_user or not sender):
            self.origin, self.sender = pb.ORIGIN_USER, limits.name("sender", sender)
            self.identity = "user:" + (self.sender or caller.key_name)
        elif sender:
            self.sender = limits.agent_name("sender", sender)
            self.identity = "agent:" + self.sender
            agents.require_allowed(caller, self.sender)
        else:
            self.sender, self.identity = "", "key:" + caller.key_name
