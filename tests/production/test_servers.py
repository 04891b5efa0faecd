"""Several servers on one database."""

import asyncio
import signal
from collections import Counter

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

import turnkeeper
from faults.network import free_port
from tests.production.fleet import Traffic
from tests.server.plain import Plain, refused
from tests.support.waiting import eventually
from turnkeeper.v1 import admin_pb2 as admin
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper_server.api.access import Access, forwarded_metadata
from turnkeeper_server.core.state import Caller
from turnkeeper_server.writer import placement

SERVERS = st.sampled_from("abcde")


@given(st.dictionaries(st.text("xyz", max_size=3), SERVERS | st.just("")), st.sets(SERVERS, min_size=1))
def test_one_plan_spreads_the_namespaces_evenly_and_the_next_moves_nothing(writers, takers):
    after = writers | placement.moves(writers, takers)

    loads = Counter(dict.fromkeys(takers, 0))
    loads.update(after.values())
    assert loads.keys() == takers
    assert max(loads.values()) - min(loads.values()) <= 1
    assert not placement.moves(after, takers)


async def test_servers_that_start_together_share_the_namespaces_and_a_rolling_restart_fails_no_call(
    start_fleet,
):
    fleet = start_fleet(3)
    key = await fleet.prepare("red", "green")

    async def is_spread():
        return len(set((await fleet.writers(keeper)).values()) - {None}) == 3

    async with fleet.connect(key) as keeper, Traffic.on(keeper) as traffic, keeper.enter("clerk") as run:
        await eventually(is_spread)
        for server in fleet:
            assert await asyncio.to_thread(server.stop) == 0
            await traffic.flows()
            await asyncio.to_thread(server.start)
        await eventually(is_spread)
        await run.check()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_work_goes_on_without_the_writer_and_no_live_run_is_lost(start_fleet, fate):
    fleet = start_fleet(2)
    key = await fleet.prepare()
    writer, other = await fleet.writer_and_others(key)

    async with (
        fleet.connect(key, other) as keeper,
        Traffic.on(keeper) as traffic,
        fleet.connect(key, writer, other) as direct,
    ):
        async with direct.enter("clerk", targets=["ledger"]) as run:
            writer.process.send_signal(fate)
            await traffic.flows()
            assert (await run.check("ledger")).holds[0].fence == run.proto.holds[0].fence
        assert (await keeper.wait(run.dispatch)).state == "completed"

    if fate == signal.SIGSTOP:
        writer.process.send_signal(signal.SIGCONT)
        async with fleet.connect(key, writer) as thawed:
            with pytest.raises(turnkeeper.StaleToken):
                await thawed.adopt(run.token).check()


async def test_a_forwarded_call_keeps_its_caller_its_interrupt_and_its_place(start_fleet):
    fleet = start_fleet(2)
    key = await fleet.prepare()
    writer, other = await fleet.writer_and_others(key)

    async def pending():
        return {each.receipt.dispatch for each in await direct.dispatches()} - {run.dispatch}

    def entry(keeper):
        return asyncio.create_task(
            keeper.call(api.EnterRequest(work={"agent": "clerk"}, lease={"id": "mine"}))
        )

    async with fleet.connect(key, writer) as direct, direct.enter("clerk") as run:
        made = await direct.call(admin.CreateKeyRequest(name="ci", role="ROLE_WORKER", agents=["clerk"]))
        async with fleet.connect(made.secret, other, writer) as limited:
            assert (await limited.call(admin.GetCallerRequest())).key.name == "ci"
            with pytest.raises(turnkeeper.Forbidden):
                await limited.send("clerk", "Hi.", sender="treasurer")
            watching = limited.watch(0)
            assert (await anext(watching)).position == 1
            await watching.aclose()
            async with Plain.of(other.default) as plain:
                assert (await plain.showing()("Check", token=run.token)).run == run.id

            interrupted = entry(limited)
            await eventually(pending)
            interrupted.cancel()
            await eventually(lambda: _negated(pending()))

            carried = entry(limited)
            [place] = await eventually(pending)
            other.kill()
            await limited.agents()
            await run.complete()
            assert (await carried).run.message.dispatch == place


async def test_a_client_leaves_a_server_that_cannot_reach_the_writer(start_fleet, network):
    wire = network.wire(port := free_port())
    [writer] = start_fleet(1, "--listen", f"127.0.0.1:{port}", "--advertise", wire.address)
    fleet = start_fleet(1, url=writer.database_url)
    fleet.append(writer)

    async with fleet.connect(await fleet.prepare()) as keeper, Traffic.on(keeper):
        wire.cut()


async def _negated(awaitable):
    return not await awaitable


async def test_a_revocation_reaches_every_server_and_only_servers_may_speak_for_others(start_fleet):
    fleet = start_fleet(2)
    key = await fleet.prepare()
    writer, other = await fleet.writer_and_others(key)

    async with fleet.connect(key, other) as keeper, Plain.of(writer.default) as plain:
        await keeper.policy("clerk")
        claim = forwarded_metadata("a-guess", Access(Caller("ops", "operator"), "default"))
        assert (await refused(plain.showing(*claim)("ListAgents"))).reason == "BAD_KEY"
        beside_a_key = plain.showing(("authorization", f"Bearer {writer.key}"), claim[1])
        assert (await beside_a_key("GetCaller")).key.name == "local"

        await plain("RevokeKey", name="ops", all_namespaces=True)
        with pytest.raises(turnkeeper.BadKey):
            await keeper.agents()
        async with grpc.aio.insecure_channel(other.address) as channel:
            revoked = Plain(channel, [("authorization", f"Bearer {key}")])
            assert (await refused(revoked("ListAgents"))).reason == "BAD_KEY"


async def test_a_lone_server_does_not_wait_for_its_own_corpse(own_server):
    own_server.kill()
    own_server.address = "127.0.0.1:0"
    own_server.start()

    async with Plain.of(own_server.default) as plain:
        [default] = (await plain("ListNamespaces")).namespaces
    assert default.writer == own_server.address
