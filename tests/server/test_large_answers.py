"""No answer passes gRPC's default 4 MiB, which would strike after the commit and on every retry."""

import asyncio

import pytest

from turnkeeper.v1 import keeper_pb2 as api

MIB = 1 << 20
LEASE = {"id": "a-plain-lease", "term_seconds": 600, "agents": [{"agent": "clerk"}]}
# The most that a message can carry beside its body: 64 KiB.
LABELS = {f"{number:<512}".replace(" ", "k"): "v" * 512 for number in range(64)}
BULK = {"bodies": (6, {"body": bytes(MIB)}), "labels": (80, {"body": "Go.", "labels": LABELS})}
each_bulk = pytest.mark.parametrize(("count", "work"), BULK.values(), ids=BULK)


async def next_runs(plain):
    return (await plain("Poll", lease=LEASE)).orders.runs


@each_bulk
async def test_many_large_grants_come_in_several_answers(keeper, plain, count, work):
    await keeper.policy("clerk", max_live=count)
    sent = await asyncio.gather(*(keeper.send("clerk", fork=True, **work) for _ in range(count)))

    granted = set()
    while len(granted) < count:
        granted |= {run.message.dispatch for run in await next_runs(plain)}

    assert granted == {receipt.dispatch for receipt in sent}
    assert (await plain("Renew", lease=LEASE)).orders.runs


@each_bulk
async def test_lists_and_the_log_are_paged_by_size(keeper, plain, count, work):
    await asyncio.gather(*(keeper.send("clerk", create_agent=True, **work) for _ in range(count)))

    listed, token = [], ""
    while token or not listed:
        page = await plain("ListDispatches", bodies=True, page_size=1000, page_token=token)
        listed, token = [*listed, *page.dispatches], page.next_page_token

    assert len(listed) == count
    assert (await plain("ListEvents", page_size=1000)).events
    assert (await plain("Watch").read()).events


@each_bulk
async def test_a_run_with_many_large_steers_behind_it_can_be_granted_again(keeper, plain, count, work):
    await keeper.policy("clerk", backoff_seconds=0)
    await keeper.send("clerk", "Go.")
    [run] = await next_runs(plain)
    steers = await asyncio.gather(*(keeper.send("clerk", if_busy="steer", **work) for _ in range(count)))
    assert (await plain("Poll", lease=LEASE)).orders.steers
    assert (await plain("Renew", lease=LEASE, runs=[run.id])).orders.steers
    await plain(
        "Complete", token=run.token, failed=True, retry=True, acknowledged=[s.dispatch for s in steers]
    )

    [again] = await next_runs(plain)

    assert [steer.dispatch for steer in again.history.steers] == [steer.dispatch for steer in steers]


async def test_a_wake_with_many_large_results_leaves_some_out_to_be_fetched(keeper, plain):
    await keeper.policy("clerk")
    await keeper.send("clerk", "Go.")
    [parent] = await next_runs(plain)
    worker = keeper.worker()
    worker.agent("child")(lambda run: run.data * MIB)
    async with worker:
        for letter in "abcdef":
            await keeper.adopt(parent.token).spawn("child", letter)
        await plain("Complete", token=parent.token)
        [woken] = await next_runs(plain)

    bodies = [outcome.body for outcome in woken.outcomes]
    whole = [(await plain("GetBody", ref=body.ref)).body if body.ref else body for body in bodies]
    assert [body.data for body in whole] == [letter.encode() * MIB for letter in "abcdef"]


async def test_a_wake_with_much_evidence_can_be_granted(keeper, plain):
    await keeper.policy("clerk")
    await keeper.send("clerk", "Go.")
    [parent] = await next_runs(plain)
    worker = keeper.worker()

    @worker.agent("child", max_live=30)
    async def child(run):
        target = run.text.ljust(512, "t")
        await asyncio.gather(*(run.begin_effect(f"{n:k<512}", target=target) for n in range(100)))

    async with worker:
        for number in range(30):
            await keeper.adopt(parent.token).spawn("child", str(number))
        await plain("Complete", token=parent.token)
        [woken] = await next_runs(plain)

    assert [outcome.effect_count for outcome in woken.outcomes] == [100] * 30


async def test_sessions_that_hold_many_targets_are_paged_by_size(keeper, plain):
    await keeper.policy("clerk", max_live=130)
    for session in range(130):
        targets = [f"{session}.{number}".ljust(512, "t") for number in range(64)]
        work = {"agent": "clerk", "fork": True, "targets": targets}
        await keeper.call(
            api.EnterRequest(work=work, lease={"id": f"the-lease-{session}", "term_seconds": 600})
        )

    page = await plain("ListSessions", page_size=1000)

    assert page.sessions and page.next_page_token
