"""User content, on its way to the server and back."""

from __future__ import annotations

from typing import Any

from turnkeeper._errors import BodyMissing, TooLarge
from turnkeeper.v1 import types_pb2

MAX_BODY_BYTES = 1 << 20

# Stands for the output of an effect that happened, but whose output could not be stored. The data says why.
NOT_STORED = "text/x-turnkeeper-not-stored"


class Body:
    """Bytes with a content type. An empty type means plain UTF-8 text."""

    __slots__ = ("proto",)

    def __init__(self, proto: types_pb2.Body) -> None:
        self.proto = proto

    @classmethod
    def of(cls, content: object, content_type: str | None = None) -> Body:
        """Wrap text, bytes or a JSON value, to send it under a content type of your choice."""
        proto = types_pb2.Body()
        encode(content, proto)
        if content_type is not None:
            proto.content_type = content_type
        return cls(proto)

    @property
    def content_type(self) -> str:
        return self.proto.content_type

    @property
    def data(self) -> bytes:
        """The bytes as they were sent. Raises `BodyMissing` rather than pass off a gap as an empty body."""
        proto = self.proto
        data = proto.data
        if proto.content_type == NOT_STORED:
            raise BodyMissing(data.decode(errors="replace"))
        if not data:
            if proto.erased:
                raise BodyMissing("The body was erased.")
            if proto.ref and proto.size:
                raise BodyMissing(f"The body of {proto.size} bytes was left out. Fetch it with GetBody.")
        return data

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")

    def json(self) -> Any:
        import json

        return json.loads(self.data)

    def describe(self, errors: str = "replace") -> str:
        """The text or, in brackets, why there is none."""
        try:
            return self.data.decode(errors=errors)
        except BodyMissing as missing:
            return f"({missing})"

    def __repr__(self) -> str:
        return f"Body({self.describe()[:80]!r})"


def encode(content: object, into: types_pb2.Body) -> None:
    """Store text as UTF-8, bytes as they are, None as nothing, and any other value as JSON."""
    if isinstance(content, str):
        data = content.encode()
    elif content is None:
        return
    elif isinstance(content, (bytes, bytearray, memoryview)):
        data, into.content_type = bytes(content), "application/octet-stream"
    elif isinstance(body := getattr(content, "body", content), Body):
        data, into.content_type = body.data, body.content_type
    else:
        import json

        data = json.dumps(content, ensure_ascii=False, allow_nan=False).encode()
        into.content_type = "application/json"
    if len(data) > MAX_BODY_BYTES:
        raise TooLarge(
            f"The body has {len(data):,} bytes, and the limit is {MAX_BODY_BYTES:,} (1 MiB). "
            "Store it elsewhere and pass its address."
        )
    into.data = data


def encode_error(error: BaseException | str, into: types_pb2.Body) -> None:
    """Store an error's text. This cannot fail, since nothing would be left to report that with."""
    try:
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        text = type(error).__name__
    into.Clear()
    into.data = text.encode(errors="backslashreplace")[:MAX_BODY_BYTES]


def left_out(message: Any) -> list[types_pb2.Body]:
    """The bodies anywhere in a protobuf message whose data the server left out and still has."""
    if isinstance(message, types_pb2.Body):
        return [message] if message.ref and not message.data and not message.erased else []
    found = []
    for field, value in message.ListFields():
        if field.message_type is not None and not field.message_type.GetOptions().map_entry:
            for child in [value] if hasattr(value, "ListFields") else value:
                found += left_out(child)
    return found
