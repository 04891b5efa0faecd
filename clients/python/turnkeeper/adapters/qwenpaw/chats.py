"""Which QwenPaw chat a Turnkeeper session is, and the other way round."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, unquote

if TYPE_CHECKING:
    from turnkeeper.v1 import views_pb2

_PREFIX = "chat/"


class Chat(NamedTuple):
    channel: str
    user: str
    session: str

    @property
    def name(self) -> str:
        return _PREFIX + "/".join(quote(part, safe=":@") for part in self)

    @classmethod
    def of(cls, session: views_pb2.Session) -> Chat:
        """A session that an agent opened becomes a console chat of that agent, as QwenPaw's own tools do."""
        parts = session.name.removeprefix(_PREFIX).split("/")
        if session.name.startswith(_PREFIX) and len(parts) == len(cls._fields):
            return cls(*map(unquote, parts))
        return cls("console", session.made_by, session.id)
