"""From a request's path to its targets. All spellings of a path give the same ones."""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import unquote

from turnkeeper.gates.refusals import GateRefused
from turnkeeper.gates.templates import Template

_FIELD = re.compile(r"\{([^{}:]+)\}")
_DECODINGS = 3


def segments(raw_path: str) -> list[str]:
    """The path as the most lenient upstream would read it. What could lead elsewhere is refused."""
    path = raw_path
    for _ in range(_DECODINGS):
        path = unquote(path, errors="surrogateescape")
    parts = [re.split("[;?#]", part)[0].strip() for part in re.split(r"[/\\]", path)]
    if "." in parts or ".." in parts or re.search("[\0-\x1f\x7f]", path) or unquote(path) != path:
        raise GateRefused(
            "BAD_PATH",
            "The path has a dot segment, a control character or layers of escapes. Write it plainly.",
        )
    return [part.encode(errors="surrogateescape").decode(errors="backslashreplace") for part in parts if part]


class PathPattern:
    """Such as `/issue/{key}`. A field stands for one segment, and case is ignored."""

    def __init__(self, text: str) -> None:
        self._parts = [part for part in unquote(text.strip()).split("/") if part]
        self.fields = {field[1] for part in self._parts if (field := _FIELD.fullmatch(part))}
        literals = (part for part in self._parts if not _FIELD.fullmatch(part))
        if not text.strip().startswith("/") or any(re.search("[{}*?;]", part) for part in literals):
            raise ValueError(
                f"{text!r} is not a path such as /issue/{{key}}, where a field is a whole segment."
            )

    def __len__(self) -> int:
        return len(self._parts)

    def match(self, path: Sequence[str]) -> dict[str, str] | None:
        """The fields' values, if `path` is this path or lies under it."""
        values = {}
        for part, segment in zip(self._parts, path, strict=False):
            if field := _FIELD.fullmatch(part):
                values[field[1]] = segment
            elif part.casefold() != segment.casefold():
                return None
        return values if len(path) >= len(self) else None


class Route:
    """Such as `/issue/{key}=jira:{key}`."""

    def __init__(self, text: str) -> None:
        path, equals, target = text.partition("=")
        if not equals:
            raise ValueError(f"{text!r} is not PATH=TARGET, such as '/issue/{{key}}=jira:{{key}}'.")
        self.path, self.target = PathPattern(path), Template(target)
        if missing := self.target.fields - self.path.fields:
            raise ValueError(f"The path in {text!r} has no field {{{min(missing)}}}.")


def targets_of(routes: Sequence[Route], path: Sequence[str]) -> list[str]:
    """By the longest route that fits, and among those the one with the fewest fields."""
    for route in sorted(routes, key=lambda route: (-len(route.path), len(route.path.fields))):
        if (values := route.path.match(path)) is not None:
            return route.target.targets(values)
    raise GateRefused(
        "NO_TARGET", "The gate has no target for this path, so nobody may change it. An operator can add one."
    )
