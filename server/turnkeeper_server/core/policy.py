"""An agent's settings: an operator's value, else a worker's, else the default."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from turnkeeper.v1 import types_pb2 as pb

from . import limits
from .rows import Agent

LONGEST_BACKOFF_SECONDS = 300.0


class Policy(Struct, frozen=True):
    max_live: int = 1
    workspace: str = ""
    one_session: bool = False
    attempts: int = 3
    backoff_seconds: float = 1.0
    lease_seconds: float = 30.0
    run_timeout_seconds: float = 0.0
    silence_seconds: float = 900.0
    effect_timeout_seconds: float = 60.0
    key_ttl_seconds: float = 86_400.0
    max_hops: int = 50
    max_depth: int = 5
    max_per_root: int = 1_000


DEFAULT = Policy()

_COUNT = (1, 1_000_000)
_PERIOD = (0, limits.LONGEST_SECONDS)
_RANGES: dict[str, tuple[float, float]] = {
    "max_live": _COUNT,
    "attempts": (1, 1_000),
    "backoff_seconds": (0, LONGEST_BACKOFF_SECONDS),
    "lease_seconds": (limits.SHORTEST_LEASE_SECONDS, limits.LONGEST_LEASE_SECONDS),
    "run_timeout_seconds": _PERIOD,
    "silence_seconds": _PERIOD,
    "effect_timeout_seconds": _PERIOD,
    "key_ttl_seconds": _PERIOD,
    "max_hops": _COUNT,
    "max_depth": (0, 100),
    "max_per_root": _COUNT,
}


def checked(policy: pb.Policy) -> dict[str, Any]:
    """The values that a caller has set, in normal form."""
    values = {field.name: value for field, value in policy.ListFields()}
    for name, value in values.items():
        if name in _RANGES:
            limits.within(name, value, *_RANGES[name])
    if "workspace" in values:
        values["workspace"] = limits.name("workspace", values["workspace"])
    return values


class Policies(dict[str, Policy]):
    """The policy in force for each agent. It is worked out when first asked for, and again after a change."""

    def __init__(self, agents: Mapping[str, Agent | None]) -> None:
        self._agents = agents

    def __missing__(self, agent: str) -> Policy:
        row = self._agents.get(agent)
        if row is None:
            return DEFAULT
        values: dict[str, Any] = row.declared | row.operator
        policy = self[agent] = Policy(**values) if values else DEFAULT
        return policy
