"""Who waits for which claim, oldest first.

Dispatches with the same needs wait as one group, so freeing a claim costs the same however many wait.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

from .inbox import mark

# A kind of claim and the name of what is claimed.
Claim = tuple[str, str]


@dataclass(slots=True)
class _Group:
    needs: Hashable
    claim: Claim
    members: list[str] = field(default_factory=list)


class Queues:
    def __init__(self) -> None:
        self._groups: dict[Hashable, _Group] = {}
        self._group_of: dict[str, _Group] = {}
        # The first member of each group that waits for a claim.
        self.waiting: dict[Claim, list[str]] = {}

    def join(self, id: str, needs: Hashable, claim: Claim) -> Claim | None:
        """Its whole group now waits for this claim. Returns the one that the group has left, if any."""
        group, left = self._groups.get(needs), None
        if group is None:
            group = self._groups[needs] = _Group(needs, claim)
        else:
            self._list(group, False)
            left = group.claim if group.claim != claim else None
            group.claim = claim
        mark(group.members, id, True)
        self._group_of[id] = group
        self._list(group, True)
        return left

    def leave(self, id: str) -> Claim | None:
        """Returns the claim that it waited for, if it waited."""
        group = self._group_of.pop(id, None)
        if group is None:
            return None
        self._list(group, False)
        mark(group.members, id, False)
        if group.members:
            self._list(group, True)
        else:
            del self._groups[group.needs]
        return group.claim

    def _list(self, group: _Group, member: bool) -> None:
        firsts = self.waiting.setdefault(group.claim, [])
        mark(firsts, group.members[0], member)
        if not firsts:
            del self.waiting[group.claim]
