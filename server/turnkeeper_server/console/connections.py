"""One connection to the server for each key and namespace that someone is looking at."""

from dataclasses import dataclass

import turnkeeper
from turnkeeper.v1 import admin_pb2

from .excerpts import Excerpts
from .sign_ins import Key, NotSignedIn

_MOST_CONNECTIONS = 64
_PATIENCE_SECONDS = 2.0


@dataclass(frozen=True)
class Connection:
    keeper: turnkeeper.Keeper
    excerpts: Excerpts


class Connections:
    def __init__(self, server: str | None) -> None:
        self._server = server
        self._open: dict[tuple[Key, str], Connection] = {}

    async def of(self, key: Key, namespace: str) -> tuple[Connection, admin_pb2.GetCallerResponse]:
        """The server is asked about the key each time, so a revoked one stops working at once."""
        # Given a blank key, the SDK would take the server's own from its home.
        if key is not None and not key.strip():
            raise NotSignedIn("Paste a key.")
        index = key, namespace
        self._open[index] = connection = self._open.pop(index, None) or self._connect(key, namespace)
        try:
            caller = await connection.keeper.call(admin_pb2.GetCallerRequest())
            if not caller.HasField("key"):
                raise NotSignedIn("That is a run's token. Sign in with a key.")
        except (turnkeeper.BadKey, turnkeeper.BadToken, turnkeeper.StaleToken):
            await self._drop(index)
            raise NotSignedIn("The server does not accept that key.") from None
        finally:
            if len(self._open) > _MOST_CONNECTIONS:
                await self._drop(next(iter(self._open)))
        return connection, caller

    def _connect(self, key: Key, namespace: str) -> Connection:
        try:
            keeper = turnkeeper.connect(
                self._server, key=key, namespace=namespace or None, token="", patience=_PATIENCE_SECONDS
            )
        except turnkeeper.BadKey as error:
            raise NotSignedIn(error.message) from None
        return Connection(keeper, Excerpts(keeper))

    async def _drop(self, index: tuple[Key, str]) -> None:
        if connection := self._open.pop(index, None):
            await connection.keeper.disconnect()

    async def close(self) -> None:
        for index in list(self._open):
            await self._drop(index)
