"""How long each page of the console takes over a long history, and what the console costs."""

import asyncio
import http.client
import itertools
import json
import statistics
import time
from contextlib import AsyncExitStack
from urllib.parse import urlencode

import click

import turnkeeper
from bench.processes import free_addresses
from bench.report import hardware, print_table
from bench.server import Server, running_turnkeeper
from turnkeeper.v1 import keeper_pb2
from turnkeeper_server.demo import INCIDENTS

_GOAL_MS = 300
_AGENTS = 200
_CALLERS = 400
_LIVE_RUNS = 200
_PENDING = 5000
_CHILDREN = 300
_TROUBLES = 100
_MESSAGE = "Review the change, run the tests that it touches, and say what you would do differently. " * 4


class _Browser:
    def __init__(self, address: str) -> None:
        self._address, self._headers = address, dict[str, str]()

    def sign_in(self, key: str) -> None:
        ticket = json.loads(self.fetch("/sign-in", json.dumps({"key": key})))["ticket"]
        self._headers = {"authorization": f"Bearer {ticket}"}

    def fetch(self, path: str, form: str | None = None) -> bytes:
        connection = http.client.HTTPConnection(self._address)
        connection.request("POST" if form else "GET", path, form, self._headers)
        response = connection.getresponse()
        data = response.read()
        connection.close()
        if response.status != 200:
            raise click.ClickException(f"{path} answered {response.status}: {data[-500:]!r}")
        return data


async def _head(keeper: turnkeeper.Keeper) -> int:
    return int((await keeper.call(keeper_pb2.ListEventsRequest(page_size=1))).head)


async def _make_history(keeper: turnkeeper.Keeper, sessions: int, events: int) -> None:
    """Turns with an effect each, in named sessions, through the API."""

    async def turn(run: turnkeeper.Run) -> str:
        await run.effect("push", lambda: "pushed", target=f"git:/srv/{run.agent}")
        return "Looks right."

    numbers, enough = itertools.count(), False

    async def call() -> None:
        while (number := next(numbers)) < sessions or not enough:
            slot = number % sessions
            await keeper.ask(f"agent-{slot % _AGENTS}", _MESSAGE, session=f"talk-{slot}", key=f"job-{number}")

    worker = keeper.worker()
    for index in range(_AGENTS):
        worker.agent(f"agent-{index}")(turn)
    async with worker, asyncio.TaskGroup() as group:
        for _ in range(_CALLERS):
            group.create_task(call())
        while not enough:
            await asyncio.sleep(0.5)
            enough = await _head(keeper) >= events


async def _make_present(keeper: turnkeeper.Keeper, stack: AsyncExitStack) -> dict[str, str]:
    """A busy moment, which lasts as long as `stack`. Returns the pages to time."""
    for incident in INCIDENTS:
        await incident.play(keeper)
    for _ in range(_TROUBLES):
        async with keeper.enter("billing", _MESSAGE) as run:
            await run.finish_effect(await run.begin_effect("refund"), "unknown")
            await run.fail("The provider did not answer.")
    await keeper.policy("pool", max_live=_LIVE_RUNS)
    await asyncio.gather(*(keeper.send(f"agent-{n % 20}", _MESSAGE) for n in range(_PENDING)))

    async def stay(run: turnkeeper.Run) -> None:
        await run.progress("Reading the diff")
        await asyncio.Event().wait()

    worker = keeper.worker()
    worker.agent("pool")(stay)
    await stack.enter_async_context(worker)
    async with keeper.enter("lead", _MESSAGE) as lead:
        for number in range(_CHILDREN):
            await lead.spawn("pool", f"{number}. {_MESSAGE}", reply="none")
    stack.push_async_callback(keeper.cancel, lead.dispatch, tree=True, wait=True)
    old = (await keeper.get_dispatch("job-0", agent="agent-0")).receipt
    [queued, *_] = await keeper.dispatches("agent-0", limit=1)
    return {
        "Now": "/",
        "An agent": "/agent?name=agent-0",
        "Sessions": "/sessions",
        "Sessions of an agent": "/sessions?agent=agent-7",
        "A session": f"/sessions/{old.session}",
        "Unfinished dispatches": "/dispatches",
        "Failed dispatches": "/dispatches?show=unsuccessful",
        "A dispatch with many calls": f"/dispatches/{lead.dispatch}",
        "Unknown effects": "/effects",
        "Refusals": "/refusals",
        "Timeline": "/timeline",
        "Timeline, far back": f"/timeline?before={await _head(keeper) // 2}",
        "Timeline of a session": f"/timeline?session={old.session}",
        "A tree": f"/trees/{lead.dispatch}",
        "A target": "/target?name=git:/srv/agent-3",
        "Search: a work key": "/search?q=job-77",
        "Search: a target": "/search?q=git:/srv/agent-3",
        "Search: part of a name": "/search?q=storefr",
        "Search: nothing": "/search?q=no-such-thing",
        "Send": "/send",
        "Cancel a tree": f"/cancel?id={lead.dispatch}&tree=1",
        "Close a session": f"/close?id={queued.receipt.session}",
        "Resolve": "/resolve?" + urlencode({"effect": (await keeper.effects(limit=1))[0].id}),
    }


def _own_cpu_seconds(server: Server) -> float:
    """Of the process that has the writer, without its children."""
    times = server.roles["server"].cpu_times()
    return times.user + times.system


def _time(server: Server, browser: _Browser, name: str, path: str, rounds: int) -> dict[str, str | float]:
    times, used = [], _own_cpu_seconds(server)
    for _ in range(rounds):
        began = time.perf_counter()
        size = len(browser.fetch(path))
        times.append((time.perf_counter() - began) * 1000)
    return {
        "page": name,
        "first ms": times[0],
        "median ms": statistics.median(times),
        "worst ms": max(times),
        "server CPU ms": (_own_cpu_seconds(server) - used) * 1000 / rounds,
        "KiB": size // 1024,
        f"within {_GOAL_MS} ms": "yes" if max(times) <= _GOAL_MS else "NO",
    }


async def _measure(server: Server, address: str, sessions: int, events: int, rounds: int) -> None:
    key = (server.home / "key").read_text().strip()
    async with turnkeeper.connect(server.address, key=key, token="") as keeper, AsyncExitStack() as stack:
        await _make_history(keeper, sessions, events)
        pages = await _make_present(keeper, stack)
        browser, began = _Browser(address), time.perf_counter()
        await asyncio.to_thread(browser.sign_in, key)
        start = time.perf_counter() - began
        rows = [await asyncio.to_thread(_time, server, browser, *page, rounds) for page in pages.items()]
        print_table(
            f"{rounds} fetches each, over {sessions:,} sessions, {await _head(keeper):,} events,"
            f" {_LIVE_RUNS} live runs and {_PENDING:,} pending dispatches",
            rows,
        )
        [process] = [p for p in server.roles["server"].children() if "console" in " ".join(p.cmdline())]
        megabytes = process.memory_info().rss / 1e6
        print(f"\nThe console's process started in {start:.2f} s, and holds {megabytes:.0f} MB.")


@click.command()
@click.option("--sessions", default=10_000, show_default=True)
@click.option("--events", default=1_000_000, show_default=True)
@click.option("--rounds", default=10, show_default=True)
def main(sessions: int, events: int, rounds: int) -> None:
    """Time each page of the console over a long history."""
    [address] = free_addresses(1)
    with running_turnkeeper("--console", address) as server:
        print(hardware())
        asyncio.run(_measure(server, address, sessions, events, rounds))
