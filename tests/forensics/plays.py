"""What these tests have happen, and ways to look at it."""

import asyncio
import os

import psycopg
import pytest
from click.testing import CliRunner

from turnkeeper import StaleToken
from turnkeeper.cli.group import turnkeeper
from turnkeeper_server.core import topics
from turnkeeper_server.demo import false_completion, shadow_instances
from turnkeeper_server.events import packing
from turnkeeper_server.replay.logs import Log

REPOSITORY = "git:/srv/storefront"
COMMIT = "9fceb02d0ae598e95dc970b74767f19372d61af8"


async def play_incidents(namespace):
    """Incidents 1 and 5. In 1, a programmer whose run is over then tries to commit, as the shadow did."""
    async with namespace.connect() as keeper:
        await asyncio.gather(shadow_instances.play(keeper), false_completion.play(keeper))
        async with keeper.enter("programmer", "Merge it.", labels={"ticket": "SHOP-42"}) as shadow:
            await shadow.note("git.move", target=REPOSITORY, labels={"commit": COMMIT})
        async with keeper.enter("programmer", "Plan the next batch."):
            with pytest.raises(StaleToken):
                await keeper.adopt(shadow.token).check(REPOSITORY)


def cli(namespace, *arguments, **variables):
    """As `namespace.cli`, in this process, which spares the start of another."""
    inherited = dict.fromkeys(name for name in os.environ if name.startswith(("OTEL_", "TURNKEEPER_")))
    environment = inherited | (namespace.environment(**variables) if namespace else variables)
    return CliRunner().invoke(turnkeeper, list(map(str, arguments)), env=environment, catch_exceptions=False)


def sql(namespace, statement, *values):
    """`{ns}` stands for the namespace's id."""
    id = f"(select id from turnkeeper.namespaces where name = '{namespace.name}')"
    with psycopg.connect(namespace.server.database_url, autocommit=True) as connection:
        cursor = connection.execute(statement.replace("{ns}", id), values or None)
        return cursor.fetchall() if cursor.description else cursor.rowcount


class ListedLog(Log):
    name = "listed"

    def __init__(self, events):
        self.events = events

    def head(self):
        return self.events[-1].position

    def _rows(self, after):
        return ((e.position, packing.encode([e])) for e in self.events if e.position > after)

    def _rows_on(self, topic):
        return [packing.encode([e for e in self.events if topics.cohort(e.dispatch) == topic])]
