"""Owners that die, hang, dawdle or outlive their supervisor."""

import asyncio
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

import turnkeeper
from tests.incidents.stage import now
from tests.support.server import TURNKEEPER, Server
from tests.support.waiting import PATIENCE, eventually
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb

REPOSITORY = "git:/srv/repo"
LEASE = 2

MORTAL_WORKER = f"""
import os, signal, turnkeeper.sync

def pay_and_die():
    with open("payments", "a") as payments:
        payments.write("paid\\n")
    os.kill(os.getpid(), signal.SIGKILL)

def handle(run):
    if run.text == "pay":
        run.effect("payment", pay_and_die)
    if run.text == "die":
        run.check("{REPOSITORY}", take=True)
        os.kill(os.getpid(), signal.SIGKILL)
    return "Survived."

with turnkeeper.sync.connect() as keeper:
    worker = keeper.worker(lease_seconds={LEASE})
    worker.agent("clerk")(handle)
    worker.serve()
"""


@pytest.fixture
def start(namespace, tmp_path):
    """Starts a process that is killed, at the latest, when the test ends."""
    started = []

    def start(*command):
        started.append(subprocess.Popen(command, env=namespace.environment(), cwd=tmp_path))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
async def work_until_killed(keeper, start):
    await keeper.policy("clerk", backoff_seconds=0, attempts=2)

    async def work():
        assert await asyncio.to_thread(start(sys.executable, "-c", MORTAL_WORKER).wait, 60) == -9

    return work


async def test_a_dead_owners_target_is_free_after_the_lease_and_its_work_is_tried_again(
    keeper, stage, work_until_killed
):
    sent = await keeper.send("clerk", "die")
    await work_until_killed()

    await stage.serve("clerk")
    run = await stage.run_of("clerk")
    [hold] = (await run.check(REPOSITORY, take=True)).holds

    assert (run.dispatch, run.attempt) == (sent.dispatch, 2)
    dead, live = [event for event in await keeper.events() if event.HasField("target_taken")]
    assert (hold.previous_run, hold.fence) == (dead.target_taken.run, live.serial)
    assert hold.fence > dead.serial


async def test_a_poison_message_fails_after_its_attempts_its_sender_is_told_and_the_next_one_runs(
    keeper, stage, work_until_killed
):
    await stage.serve("boss")
    boss = await stage.start("boss")
    await boss.send("clerk", "die")
    await boss.send("clerk", "File this.")
    await boss.complete()

    await work_until_killed()
    await work_until_killed()
    await stage.serve("clerk")
    neighbour = await stage.run_of("clerk")
    await neighbour.complete()

    assert (neighbour.text, neighbour.attempt) == ("File this.", 1)
    poison, filed = (await stage.run_of("boss")).outcomes
    assert (poison.state, filed.state) == ("failed", "completed")
    assert "attempt" in poison.reason


async def test_a_payment_whose_worker_died_before_its_record_is_unknown_and_not_paid_again_even_on_a_resend(
    keeper, stage, work_until_killed, tmp_path
):
    paid_again = []
    await keeper.send("clerk", "pay", key="invoice-7")
    await work_until_killed()
    await stage.serve("clerk")

    retry = await stage.run_of("clerk")
    with pytest.raises(turnkeeper.EffectUnknown):
        await retry.effect("payment", lambda: paid_again.append("retry"))
    assert await retry.fail("I cannot tell whether it was paid.") == "failed"

    resent = await stage.start("clerk", "Please pay invoice 7.", key="invoice-7")
    with pytest.raises(turnkeeper.EffectUnknown) as unknown:
        await resent.effect("payment", lambda: paid_again.append("resend"))
    assert [effect.state for effect in resent.history.effects] == ["unknown"]

    await keeper.resolve(unknown.value.effect, "succeeded", "receipt 12")
    assert (await resent.effect("payment", lambda: paid_again.append("resolved"))).text == "receipt 12"
    assert ((tmp_path / "payments").read_text(), paid_again) == ("paid\n", [])


async def test_a_hung_owner_is_flagged_is_visible_in_ps_and_can_be_replaced(namespace, keeper, stage):
    await stage.serve("clerk", silence_seconds=0.2)
    hung = await stage.start("clerk")

    async def is_flagged():
        return (await keeper.get_dispatch(hung.dispatch)).run.silent

    await eventually(is_flagged)
    listed = await asyncio.to_thread(namespace.cli, "ps")
    assert any(hung.dispatch in line and "silent" in line.lower() for line in listed.stdout.splitlines())
    assert (await now(keeper, hung.dispatch)).state == "running"

    await stage.start("clerk", "Start afresh.", if_busy="replace")
    assert (await now(keeper, hung.dispatch)).state == "cancelled"


async def test_a_handler_that_blocks_its_event_loop_for_three_terms_keeps_its_lease(keeper):
    worker = keeper.worker(lease_seconds=LEASE)
    worker.agent("clerk")(lambda run: time.sleep(3 * LEASE) or run.attempt)

    async with worker:
        outcome = await keeper.ask("clerk", "Go.")

    assert outcome.json() == 1
    assert [e.run_ended.end for e in await keeper.events() if e.HasField("run_ended")] == [
        pb.RUN_END_RETURNED
    ]


async def test_a_command_and_its_children_are_gone_before_the_run_after_their_killed_supervisor(
    keeper, stage, start, tmp_path
):
    edit = "(while :; do echo edit >> file; sleep 0.05; done) & wait"
    options = ["--lease", str(LEASE), "--attempts", "2"]
    supervisor = start(TURNKEEPER, "work", "clerk", *options, "--", "sh", "-c", edit)
    await keeper.policy("clerk", backoff_seconds=0)
    await keeper.send("clerk", "Go.")
    await eventually((tmp_path / "file").exists)
    editors = [each for each in psutil.Process(supervisor.pid).children(recursive=True) if _is_shell(each)]
    await stage.serve("clerk")

    supervisor.kill()

    assert (await stage.run_of("clerk")).attempt == 2
    assert len(editors) >= 2
    assert not any(map(_is_shell, editors))


def _is_shell(process):
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()[:1] == ["sh"]  # A zombie has no command line.


async def test_a_deposed_writer_cannot_vouch_for_a_cancelled_token(own_server, tmp_path):
    (home := tmp_path / "second").mkdir()
    (home / "key").write_text(own_server.key)
    async with own_server.default.connect(patience=PATIENCE) as cut_off:
        entry = await cut_off.call(
            api.EnterRequest(work={"agent": "clerk"}, lease={"id": "a-lease-of-its-own"})
        )
        token = cut_off.adopt(entry.run.token)
        await token.check()

        process = psutil.Process(own_server.process.pid)
        process.suspend()
        with Server(home, "--database-url", own_server.database_url) as successor:
            async with successor.default.connect() as keeper:
                await keeper.cancel(entry.run.id)
            asking = asyncio.create_task(token.check())
            process.resume()

            with pytest.raises(turnkeeper.StaleToken):
                await asking
