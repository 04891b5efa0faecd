"""The writers of all namespaces."""

import asyncio

from ..store import namespaces
from ..store.database import Database
from .writer import Writer

# A writer uses at most two at a time: one commits while the other fetches.
_CONNECTIONS = 16


class Writers(dict[str, Writer]):
    def __init__(self, url: str) -> None:
        self._database = Database(url, _CONNECTIONS)

    async def create(self, name: str) -> Writer:
        """Makes the namespace if need be, and starts a writer for each namespace that has none."""
        await namespaces.create(self._database, name)
        for found, id in (await namespaces.ids(self._database)).items():
            if found not in self:
                self[found] = Writer(self._database, id, found)
        return self[name]

    async def stop(self) -> None:
        await asyncio.gather(*(writer.stop() for writer in self.values()))
        await self._database.close()
