import asyncio
import json
import time
from datetime import datetime

import pytest

from tests.forensics.plays import cli, sql
from tests.support.server import Server
from tests.support.waiting import until
from turnkeeper import Invalid, NotFound, WrongState
from turnkeeper.v1.forensics_pb2 import EraseRequest


def stored(namespace):
    return b"".join(
        data for (data,) in sql(namespace, "select data from turnkeeper.bodies where namespace = {ns}")
    )


def erase(namespace, *arguments):
    return {
        name: int(count)
        for name, count in json.loads(cli(namespace, "erase", "--json", *arguments).stdout).items()
    }


async def test_erasing_a_dispatch_takes_all_its_bodies_from_store_and_cache_and_no_others(
    namespace, keeper, stage
):
    await stage.serve("clerk", backoff_seconds=0)
    run = await stage.start("clerk", "secret message", key="K")
    await run.effect("pay", lambda: "secret output" * 30_000)
    await run.fail("secret error", retry=True)
    run = await stage.run_of("clerk")
    with pytest.raises(WrongState, match="has not ended"):
        await keeper.call(EraseRequest(id=run.dispatch))
    await run.complete("secret result")

    assert erase(namespace, run.id, "--dry-run")["bodies"] == 4 and b"secret" in stored(namespace)
    assert erase(namespace, run.dispatch)["bodies"] == 4
    assert erase(namespace, run.dispatch) == {}
    assert b"secret" not in stored(namespace)
    seen = await keeper.get_dispatch(run.dispatch)
    folded = await keeper.send("clerk", "secret message", key="K")
    assert seen.message.body.erased and seen.receipt.outcome.body.erased and folded.proto.outcome.body.erased
    assert "secret" not in cli(namespace, "why", "K").stdout
    assert cli(namespace, "verify").exit_code == cli(namespace, "replay", "--rebuild").exit_code == 0


async def test_bodies_that_share_a_row_are_erased_apart_even_at_the_same_time(namespace, keeper):
    sent = await asyncio.gather(*(keeper.send("box", f"<{n}>", create_agent=True) for n in range(24)))
    assert sql(namespace, "select count(*) from turnkeeper.bodies where namespace = {ns}")[0][0] < 12
    await asyncio.gather(*(keeper.cancel(receipt.dispatch) for receipt in sent))
    await asyncio.gather(*(keeper.call(EraseRequest(id=receipt.dispatch)) for receipt in sent[::2]))
    assert [n for n in range(24) if f"<{n}>".encode() in stored(namespace)] == list(range(1, 24, 2))
    assert cli(namespace, "verify").exit_code == 0


@pytest.mark.parametrize("reply", ["join", "inbox"])
async def test_an_outcome_is_kept_until_its_reader_has_ended(namespace, keeper, stage, reply):
    await stage.serve("asker", "expert")
    asker = await stage.start("asker")
    await asker.send("expert", "Well?", reply=reply)
    await asker.complete()
    expert = await stage.run_of("expert")
    await expert.complete("secret answer")
    reader = await stage.run_of("asker")

    refused = cli(namespace, "erase", expert.dispatch)
    assert refused.exit_code == 3 and reader.dispatch in refused.stderr
    assert erase(namespace, "--before", "now")["kept"] == 2 and b"secret" in stored(namespace)
    await reader.complete()
    # As a message, the outcome is the reader's body too.
    erase(namespace, reader.dispatch if reply == "inbox" else expert.dispatch)
    assert b"secret" not in stored(namespace)
    assert (await keeper.get_dispatch(expert.dispatch)).receipt.outcome.body.erased
    assert cli(namespace, "verify").exit_code == 0


async def test_an_effects_output_is_kept_for_the_work_that_inherits_it(namespace, keeper, stage):
    await stage.serve("payer")
    failed = await stage.start("payer", key="K")
    await failed.effect("pay", lambda: "receipt 17")
    await failed.fail("No ink.")
    heir = await stage.start("payer", key="K")
    assert cli(namespace, "erase", failed.dispatch).exit_code == 3
    assert (await heir.effect("pay", lambda: "paid twice")).text == "receipt 17"


async def test_a_session_or_a_date_takes_what_has_finished_over_many_pages(namespace, keeper):
    async def send(session, count):
        body = f"<{session}>" * 700
        sent = await asyncio.gather(
            *(keeper.send("box", body, session=session, create_agent=True) for _ in range(count))
        )
        return sent[0].session

    one, old, late = await send("one", 120), await send("old", 130), await send("late", 3)
    await keeper.cancel(one)
    await keeper.cancel(old)
    cut = time.time_ns() // 1000
    await send("one", 1)
    await keeper.cancel(late)

    partly = cli(namespace, "erase", one)
    assert (partly.exit_code, partly.stdout.split()[:2]) == (
        3,
        ["Erased", "120"],
    ) and "Kept 1 " in partly.stderr
    assert erase(namespace, "--before", datetime.fromtimestamp(cut / 1e6).isoformat())["bodies"] == 130
    assert [stored(namespace).count(f"<{name}>".encode()) // 700 for name in ("one", "old", "late")] == [
        1,
        0,
        3,
    ]
    assert cli(namespace, "verify").exit_code == 0


async def test_a_vague_erasure_is_refused(namespace, keeper):
    for request, refusal in (
        (EraseRequest(), Invalid),
        (EraseRequest(id="d_0000000000000", finished_before_at=1), Invalid),
        (EraseRequest(finished_before_at=1, page_token="x"), Invalid),
        (EraseRequest(id="d_0000000000000"), NotFound),
        (EraseRequest(id="s_0000000000000"), NotFound),
        (EraseRequest(id="clerk"), NotFound),
    ):
        with pytest.raises(refusal):
            await keeper.call(request)
    for arguments in (), ("--before", "30"), ("--before", "01/02/2026"), ("--before", "-3d"):
        assert cli(namespace, "erase", *arguments).exit_code == 2
    for retention in "30", "0d":
        assert cli(namespace, "serve", "--retention", retention).exit_code == 2


def test_retention_erases_finished_work_on_a_schedule(tmp_path):
    with Server(tmp_path / "home", "--retention", "0.2s") as server, server.default.connect_sync() as keeper:
        keeper.send("absent", "unread", create_agent=True)
        with keeper.enter("clerk", "secret") as run:
            run.complete("secret too")
        until(lambda: b"secret" not in stored(server.default))
        assert b"unread" in stored(server.default)
        assert {event.erased.by for event in keeper.events() if event.HasField("erased")} == {"retention"}
        assert cli(server.default, "verify").exit_code == 0
