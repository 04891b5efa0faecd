"""Target templates such as `jira:{key}`, which both proxies fill in from a call."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

_FIELD = re.compile(r"\{([^{}:]+)(?::(upper|lower|exact))?\}")
_CASES: dict[str, Callable[[str], str]] = {"upper": str.upper, "lower": str.lower, "exact": str}


class Template:
    def __init__(self, text: str) -> None:
        self._text = text.strip()
        self.fields = {match[1] for match in _FIELD.finditer(text)}
        if re.search("[{}]", _FIELD.sub("", text)):
            raise ValueError(f"In {text!r}, write a field as {{name}}, or with :upper, :lower or :exact.")

    def targets(self, values: Mapping[str, str]) -> list[str]:
        """The target as it was spelled, and then in upper and in lower case.

        Many resources take `ops-17` for `OPS-17`. A run that holds all three meets any other spelling.
        """

        def spelled(case: str) -> str:
            return _FIELD.sub(lambda field: _CASES[field[2] or case](values[field[1]].strip()), self._text)

        return list(dict.fromkeys(map(spelled, ("exact", "upper", "lower")))) if self._text else []
