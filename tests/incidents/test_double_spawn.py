"""A repeated call joins the first, and a call that differs in anything does not."""

import asyncio

import pytest

from turnkeeper import Body
from turnkeeper.v1 import types_pb2 as pb

CALL = {"agent": "reviewer", "body": "Review 482.", "reply": "inbox"}
# For each field of Work, calls that differ from CALL in that field alone.
DIFFERENCES = {
    "agent": ["tester"],
    "body": ["Review 483.", "Review 482. ", Body.of("Review 482.", "text/markdown")],
    "session": ["other"],
    "fork": [True],
    "key": ["review-482"],
    "key_ttl_seconds": [0, 60],
    "targets": [["git:a"], ["git:b"], ["git:a", "git:b"]],
    "expect": [["git:a"], ["git:b"]],
    "labels": [{"a": "b"}, {"a": "c"}, {"b": "a"}, {"a": ""}],
    "after": ["earlier"],
    "if_busy": ["steer"],
    "reply": ["join", "none"],
    "steer_reply": [True],
    "max_exchanges": [1, 2],
    "announce_to": ["tester"],
    "source_channel": ["mcp"],
    "source_tool": ["mcp"],
}


async def test_a_call_repeated_on_a_new_connection_makes_one_child_and_both_get_its_answer(
    namespace, keeper, stage
):
    async def create_agent():
        async with namespace.connect() as connection:
            return await connection.spawn("reviewer", "Review 482.", sender="orchestrator", reply="inline")

    await stage.serve("reviewer", max_live=8)
    first = asyncio.create_task(create_agent())
    child = await stage.run_of("reviewer")
    second = asyncio.create_task(create_agent())
    async for event in keeper.watch():
        if event.HasField("folded"):
            break
    await child.complete("Approved.")

    receipts = await first, await second
    assert [(each.dispatch, each.outcome.text) for each in receipts] == [(child.dispatch, "Approved.")] * 2
    assert [each.fold for each in receipts] == ["", "content"]
    assert len(await keeper.sessions()) == 1
    await stage.assert_nothing_more_runs()


@pytest.mark.parametrize("field", [field.name for field in pb.Work.DESCRIPTOR.fields])
async def test_calls_that_differ_in_one_field_stay_apart(keeper, field):
    assert field in DIFFERENCES, f"Work has a new field. Say how two calls can differ in `{field}`."
    await keeper.policy("tester")
    await keeper.send("reviewer", "First.", key="earlier", create_agent=True)
    calls = [CALL, *(CALL | {field: value} for value in DIFFERENCES[field])]

    async with keeper.enter("orchestrator") as run:
        submit = run.send if field in ("session", "fork") else run.spawn  # A spawn makes its own session.
        made = [(await submit(**call)).dispatch for call in calls]
        repeated = [(await submit(**call)).dispatch for call in calls]

    assert len(set(made)) == len(calls)
    assert repeated == made


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"targets": ["git:a", "git:b"]}, {"targets": ["git:b", "git:a", "git:b"]}),
        ({"expect": ["git:a", "git:b"]}, {"expect": ["git:b", "git:a"]}),
        ({"labels": {"a": "1", "b": "2"}}, {"labels": {"b": "2", "a": "1"}}),
        ({"targets": [], "labels": {}, "key": ""}, {}),
        ({"body": ""}, {"body": None}),
        ({"agent": " Reviewer "}, {}),
    ],
)
async def test_the_order_of_a_set_is_no_difference_nor_is_empty_against_absent(keeper, one, other):
    call = {"agent": "reviewer", "body": "Review 482.", "create_agent": True}

    first, second = await keeper.spawn(**call | one), await keeper.spawn(**call | other)

    assert (second.dispatch, second.fold) == (first.dispatch, "content")


async def test_the_same_call_runs_again_after_the_first_has_finished(keeper, stage):
    await stage.serve("reviewer")
    first = await keeper.spawn("reviewer", "Review 482.")
    await (await stage.run_of("reviewer")).complete()

    second = await keeper.spawn("reviewer", "Review 482.")

    assert second.session != first.session
    assert (await stage.run_of("reviewer")).dispatch == second.dispatch
