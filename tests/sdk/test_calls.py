import asyncio
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

import turnkeeper
from tests.support.waiting import eventually
from turnkeeper._endpoint import Endpoint
from turnkeeper.v1 import keeper_pb2

MIB = 1 << 20


@pytest.fixture
async def echo(keeper):
    worker = keeper.worker()

    @worker.agent("Echo", max_live=8)
    async def echo(run):
        return run.body

    async with worker:
        yield worker


@pytest.mark.parametrize("data", [b"", b"\0\xff\xfe", "你好".encode(), b"x" * MIB], ids=len)
async def test_bytes_come_back_unchanged(keeper, echo, data):
    assert (await keeper.ask("echo", data)).data == data


async def test_json_comes_back_with_its_content_type(keeper, echo):
    outcome = await keeper.ask("echo", {"n": [1, None]})
    assert (outcome.json(), outcome.body.content_type) == ({"n": [1, None]}, "application/json")


async def test_large_calls_in_one_tick_are_split_and_a_too_large_one_harms_no_other(keeper, echo):
    bodies = [bytes([n]) * MIB for n in range(6)]
    huge = keeper.ask("echo", "x", labels={"k": "v" * 5 * MIB})
    calls = [keeper.ask("echo", body, fork=True) for body in bodies]
    *outcomes, refused, over = await asyncio.gather(
        *calls, huge, keeper.ask("echo", b"x" * (MIB + 1)), return_exceptions=True
    )
    assert [outcome.data for outcome in outcomes] == bodies
    assert isinstance(refused, turnkeeper.TooLarge) and isinstance(over, turnkeeper.TooLarge)


async def test_bodies_that_the_server_left_out_are_fetched_for_a_wake(keeper, echo):
    @echo.agent("parent")
    async def parent(run):
        if run.wake:
            return [[outcome.data[0], len(outcome.data)] for outcome in run.outcomes]
        for n in range(5):
            await run.spawn("echo", bytes([n]) * MIB)

    assert (await keeper.ask("parent", "go", create_agent=True)).json() == [[n, MIB] for n in range(5)]


async def test_refusals_are_typed_and_carry_their_details(keeper, echo):
    with pytest.raises(turnkeeper.UnknownAgent, match="echo"):
        await keeper.send("ecko", "hi")
    await keeper.ask("echo", "first", key="k")
    with pytest.raises(turnkeeper.KeyUsed) as refusal:
        await keeper.ask("echo", "second", key="k")
    assert (refusal.value.reason, refusal.value.outcome.text) == ("KEY_USED", "first")


async def test_a_wrong_key_is_refused_and_not_retried(namespace):
    async with namespace.connect(key="wrong") as keeper:
        with pytest.raises(turnkeeper.BadKey):
            await keeper.agents()
        with pytest.raises(turnkeeper.BadKey):
            await keeper.worker().serve()


async def test_a_misspelt_option_is_named(keeper):
    with pytest.raises(TypeError, match="'target'"):
        await keeper.send("echo", "hi", target="x")
    with pytest.raises(ValueError, match="queue, steer"):
        await keeper.send("echo", "hi", if_busy="wait")


async def test_an_ask_that_times_out_says_why_and_the_work_goes_on(keeper):
    with pytest.raises(turnkeeper.Unanswered, match="worker") as unanswered:
        await keeper.ask("nobody", "hi", create_agent=True, timeout=0)
    receipt = unanswered.value.receipt
    assert (await keeper.wait(receipt, timeout=0)).state == "pending"
    assert (await keeper.cancel(receipt)).count == 1
    assert (await keeper.wait(receipt)).outcome.state == "cancelled"


async def test_a_lost_answer_is_asked_for_again_and_makes_no_second_dispatch(keeper, relayed, relay):
    relay.lose_answer_with(b"nobody")
    receipt = await relayed.send("nobody", "hi", create_agent=True)
    assert (relay.answers_lost, receipt.fold) == (1, "request_id")
    assert len(await keeper.dispatches()) == 1


async def test_any_rpc_is_reached_from_its_request(keeper, echo):
    listed = await keeper.call(keeper_pb2.ListAgentsRequest())
    assert [agent.name for agent in listed.agents] == ["echo"]
    with pytest.raises(TypeError, match="unary"):
        await keeper.call(keeper_pb2.WatchRequest())


async def test_lists_go_through_every_page_and_watch_agrees_with_them(keeper):
    await asyncio.gather(*(keeper.send("nobody", str(n), create_agent=True) for n in range(1100)))
    assert len(await keeper.dispatches()) == 1100
    assert len(await keeper.dispatches(limit=7)) == 7
    events = await keeper.events()
    assert [event.position for event in events] == list(range(1, len(events) + 1))
    watch = keeper.watch(after=len(events) - 2)
    assert [await anext(watch), await anext(watch)] == events[-2:]
    await watch.aclose()


@pytest.fixture
def dead_address():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


async def test_addresses_are_tried_in_turn(server, dead_address):
    both = f"{dead_address}, {server.address}"
    async with turnkeeper.connect(both, key=server.key, connect_timeout=0) as keeper:
        await keeper.agents()
    with turnkeeper.sync.connect(both, key=server.key, connect_timeout=0) as keeper:
        keeper.agents()
    async with turnkeeper.connect(dead_address, key="k", connect_timeout=0.1) as keeper:
        with pytest.raises(turnkeeper.Unavailable, match="turnkeeper serve"):
            await keeper.agents()


def test_a_proxy_in_the_environment_is_not_used(namespace, relay):
    proxies = dict.fromkeys(["grpc_proxy", "https_proxy", "http_proxy"], f"http://{relay.address}")
    assert namespace.cli("ps", environment=proxies | {"no_proxy": "", "no_grpc_proxy": ""}).returncode == 0
    assert not relay.sent


@pytest.mark.parametrize(
    ("address", "local"),
    [
        ("localhost:1", True),
        ("127.0.0.9", True),
        ("[::1]:1", True),
        ("127.0.0.1.example:1", False),
        ("10.0.0.1:1", False),
    ],
)
def test_only_loopback_gets_plaintext_and_the_local_key(address, local, server, monkeypatch):
    monkeypatch.setenv("TURNKEEPER_HOME", str(server.home))
    endpoint = Endpoint(address, key="", token="", namespace="")
    undialled = SimpleNamespace(insecure_channel=lambda *_: "plaintext", secure_channel=lambda *_: "tls")
    assert endpoint.channel(endpoint.addresses[0], undialled) == ("plaintext" if local else "tls")
    assert bool(endpoint.metadata(endpoint.addresses[0])) is local


async def test_a_cancelled_enter_withdraws_and_a_queued_one_outlasts_its_term(keeper):
    async def take_turn():
        async with keeper.enter("agent", lease_seconds=3) as run:
            return run.dispatch

    async with keeper.enter("agent"):
        withdrawn, patient = asyncio.create_task(take_turn()), asyncio.create_task(take_turn())

        async def unfinished(count):
            return len(await keeper.dispatches()) == count

        await eventually(lambda: unfinished(3))
        withdrawn.cancel()
        await eventually(lambda: unfinished(2))
        await asyncio.sleep(3.3)  # Longer than its term.
    assert (await keeper.wait(await patient)).state == "completed"


async def test_a_stop_interrupts_an_entered_block_and_is_confirmed(keeper):
    with pytest.raises(turnkeeper.Stopped):
        async with keeper.enter("agent") as run:
            cancelling = asyncio.create_task(keeper.cancel(run.dispatch, wait=True))
            await asyncio.Event().wait()
    assert not asyncio.current_task().cancelling()
    assert (await cancelling).stops[0].end == turnkeeper.v1.types_pb2.RUN_END_CONFIRMED


async def test_an_enter_that_folds_executes_nothing(keeper):
    async with keeper.enter("agent", key="nightly") as run:
        await run.complete("done")
    with pytest.raises(turnkeeper.NotEntered) as skipped:
        async with keeper.enter("agent", key="nightly"):
            pytest.fail("it ran again")
    assert skipped.value.receipt.outcome.text == "done"


async def test_a_hold_that_was_passed_on_comes_back_under_a_new_fence(keeper, echo):
    async with keeper.enter("owner", targets="repo") as run:
        fences = [run.holds["repo"].fence]
        await run.ask("echo", "hi", targets="repo")
        fences.append(run.holds["repo"].fence)
        async with run.enter("guest", targets="repo") as guest:
            fences.append(guest.holds["repo"].fence)
        fences.append(run.holds["repo"].fence)
    assert fences == sorted(set(fences))
    assert (await keeper.wait(run.dispatch, timeout=0)).state == "completed"


def test_one_event_loop_after_another_leaves_nothing_on_stderr(namespace):
    program = """
import asyncio, turnkeeper

async def main():
    async with turnkeeper.connect() as keeper:
        await keeper.send("idle", "x", create_agent=True)

for _ in range(30):
    asyncio.run(main())
"""
    ran = subprocess.run([sys.executable, "-c", program], env=namespace.environment(), capture_output=True)
    assert (ran.returncode, ran.stderr) == (0, b"")
