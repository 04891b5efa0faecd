"""A span's attributes, serialized. Such pieces can be joined, and merged into a span at once."""

from collections.abc import Mapping
from functools import lru_cache

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from . import conventions as names


def attributes(*pairs: tuple[str, str]) -> bytes:
    """Leaves out those that have no value."""
    span = Span()
    for key, value in pairs:
        if value:
            span.attributes.add(key=key).value.string_value = value
    return span.SerializeToString()


# For pairs that many spans share.
repeated = lru_cache(maxsize=20_000)(attributes)


def labels(given: Mapping[str, str]) -> bytes:
    return attributes(*((names.LABEL + key, value) for key, value in sorted(given.items())))
