"""Watch: the log as it grows."""

import asyncio

import pytest

from tests.server.plain import refused


async def read_until(watch, position):
    events = []
    while not events or events[-1].position < position:
        events += (await watch.read()).events
    return events


async def test_a_watcher_misses_nothing_while_many_callers_write_to_two_namespaces(server, keeper, plain):
    async def write(connection):
        for _ in range(30):
            await connection.send("clerk", "Go.", create_agent=True, fork=True)

    watch = plain("Watch")
    async with server.new_namespace().connect() as neighbour:
        reading = asyncio.create_task(read_until(watch, 1 + 2 * 30 * 20))
        await asyncio.gather(*(write(connection) for connection in (keeper, neighbour) * 20))

    watched = await reading
    assert [event.position for event in watched] == list(range(1, 1202))
    assert watched == await keeper.events()


@pytest.mark.parametrize("after", [1, 3, 5])
async def test_a_watch_starts_above_its_position_even_if_the_log_is_not_there_yet(keeper, plain, after):
    await keeper.send("clerk", "Go.", create_agent=True)
    watch = plain("Watch", after=after)

    for _ in range(3):
        await keeper.send("clerk", "Go.")

    assert [event.position for event in await read_until(watch, 6)] == list(range(after + 1, 7))


async def test_a_watch_under_a_token_ends_with_its_run(keeper, plain):
    async with keeper.enter("clerk") as run:
        watch = plain.showing(("authorization", f"Bearer {run.token}"))("Watch")
        await watch.read()

    assert (await refused(read_until(watch, float("inf")))).reason == "STALE_TOKEN"
