"""The limits, and the normal form of names. Both are applied before any work is done."""

import unicodedata
from collections.abc import Iterable, Mapping, Sized

from turnkeeper.v1 import types_pb2 as pb

from .refusals import Refusal, invalid

BODY_BYTES = 1024 * 1024
NAME_BYTES = 512
SET_MEMBERS = 64
PENDING_PER_INBOX = 10_000
UNFINISHED_PER_NAMESPACE = 1_000_000
EXCHANGES = 1_000
AGENTS_PER_LEASE = 100_000
POLLS_PER_LEASE = 8
TARGET_RULES = 1_000
SHORTEST_LEASE_SECONDS = 0.2
LONGEST_LEASE_SECONDS = 3_600
LONGEST_SECONDS = 10 * 365 * 86_400
# Bodies past this are left out of an answer, which keeps it under gRPC's default 4 MiB.
ANSWER_BYTES = 3 * 1024 * 1024
LIST_ITEMS = 1_000

# A body's content type and data.
Body = tuple[str, bytes]

# Pasted names bring these along unseen.
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060"


def too_large(field: str, size: int, limit: int, unit: str, advice: str) -> Refusal:
    message = f"`{field}` has {size:,} {unit}, and the limit is {limit:,}. {advice}"
    return Refusal(pb.REASON_TOO_LARGE, message, field=field)


def name(field: str, text: str) -> str:
    """A name or key in normal form. Empty stays empty; a name that is only blanks is refused."""
    if not text:
        return text
    if len(text) <= NAME_BYTES and text.isascii() and text.isprintable() and (plain := text.strip()):
        return plain
    if len(text) <= 8 * NAME_BYTES:
        text = unicodedata.normalize("NFC", text.strip().strip(_INVISIBLE).strip())
    if (size := len(text.encode())) > NAME_BYTES:
        raise too_large(field, size, NAME_BYTES, "bytes", "Use a shorter one.")
    if not text:
        raise invalid(field, "is blank. Give a name with a visible character in it.")
    for character in text:
        if unicodedata.category(character) in ("Cc", "Zl", "Zp"):
            raise invalid(field, f"holds the control character U+{ord(character):04X}. Remove it.")
    return text


def required(field: str, text: str) -> str:
    if not text:
        raise invalid(field, "is empty. Give a name.")
    return name(field, text)


def agent_name(field: str, text: str) -> str:
    return required(field, text.casefold())


def name_set(field: str, texts: Iterable[str]) -> tuple[str, ...]:
    members = list(texts)
    few(field, members, SET_MEMBERS)
    return tuple(sorted({required(field, text) for text in members}))


def labels(field: str, given: Mapping[str, str]) -> dict[str, str]:
    few(field, given, SET_MEMBERS)
    return dict(sorted((required(field, key), name(field, value.strip())) for key, value in given.items()))


def few(field: str, members: Sized, limit: int) -> None:
    if len(members) > limit:
        raise too_large(field, len(members), limit, "entries", "Pass fewer.")


def body(field: str, given: pb.Body) -> Body | None:
    data, content_type = given.data, given.content_type
    if len(data) > BODY_BYTES:
        raise too_large(field, len(data), BODY_BYTES, "bytes", "Store it elsewhere and pass a reference.")
    if content_type:
        return name(f"{field}.content_type", content_type), data
    return ("", data) if data else None


def within(field: str, value: float, lowest: float, highest: float) -> None:
    # Written so that NaN fails too.
    if not lowest <= value <= highest:
        raise invalid(field, f"is {value:g}. Give a value from {lowest:,} to {highest:,}.")


def seconds(field: str, value: float) -> float:
    if value:
        within(field, value, 0, LONGEST_SECONDS)
    return value
