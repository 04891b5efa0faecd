"""Saying no. Each refusal's sentence tells its reader, who is often a model, what to do next."""

from collections.abc import Iterable

from turnkeeper.v1 import types_pb2 as pb

_NAMED = 5


class Refusal(Exception):
    def __init__(self, reason: int, message: str, **ids: str) -> None:
        super().__init__(message)
        self.proto = pb.Refusal(reason=reason, message=message, ids={k: v for k, v in ids.items() if v})

    @classmethod
    def of(cls, proto: pb.Refusal) -> "Refusal":
        refusal = cls(proto.reason, proto.message)
        refusal.proto = proto
        return refusal


def invalid(field: str, problem: str) -> Refusal:
    return Refusal(pb.REASON_INVALID, f"`{field}` {problem}", field=field)


def quoted(text: str) -> str:
    """A caller's text for a sentence: escaped, and cut short."""
    return repr(text if len(text) <= 80 else text[:80] + "…")


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


class Repeats:
    """Counts what a looping client could repeat without end, so that little of it reaches the log."""

    _SUBJECTS = 10_000
    _KINDS = 100

    def __init__(self) -> None:
        self._counts: dict[str, dict[tuple[object, ...], int]] = {}

    def count(self, subject: str, *kind: object) -> int:
        """The count so far if it is 1, 10, 100…, which is when to log; otherwise 0."""
        counts = self._counts.get(subject)
        if counts is None:
            if len(self._counts) >= self._SUBJECTS:
                self._counts.clear()
            counts = self._counts[subject] = {}
        if kind not in counts and len(counts) >= self._KINDS:
            kind = ()
        count = counts[kind] = counts.get(kind, 0) + 1
        return count if str(count).rstrip("0") == "1" else 0
