"""Enums and names as they stand in a sentence."""

import re
from functools import cache
from typing import Any

from turnkeeper.v1 import types_pb2 as pb

from ..core.refusals import quoted

# The ends of a run whose worker was never heard from again.
LOST = (pb.RUN_END_LOST, pb.RUN_END_OUTAGE, pb.RUN_END_FENCED)

_PLAIN = re.compile(r"[\w.@:/#=+-]{1,120}")


@cache
def word(enum: Any, number: int) -> str:
    """`lost` for RUN_END_LOST."""
    values = enum.DESCRIPTOR.values_by_number
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    return str(values[number].name.removeprefix(prefix).lower() if number in values else number)


def effect_key(effect: str) -> str:
    return effect.partition("/")[2]


def name(text: str) -> str:
    """In quotes, unless it is one word and so cannot pass for a part of the sentence."""
    return text if _PLAIN.fullmatch(text) else quoted(text)
