import asyncio
import json
import os
import signal

import aiohttp
import pytest
from mcp import Client, StdioServerParameters

from tests.support.server import TURNKEEPER
from tests.support.waiting import eventually
from turnkeeper.v1 import types_pb2


def over_stdio(namespace, *options, token=""):
    environment = namespace.environment(TURNKEEPER_TOKEN=token)
    arguments = ["mcp", "--as", "Planner", *options]
    return Client(StdioServerParameters(command=TURNKEEPER, args=arguments, env=environment))


async def use(client, tool, meta=None, **arguments):
    """A result's facts, with the rest of it as `text`."""
    facts, *rest = (block.text for block in (await client.call_tool(tool, arguments, meta=meta)).content)
    return json.loads(facts) | {"text": "".join(rest)}


async def once(url, tool, mode="auto", **arguments):
    """On a connection of its own."""
    async with Client(url, mode=mode) as client:
        return await use(client, tool, **arguments)


@pytest.fixture
async def reviewer(keeper):
    """Answers with what it was told, once `may_end` is set."""
    worker = keeper.worker()

    @worker.agent("reviewer", max_live=20)
    async def review(run):
        review.runs.append(run)
        await review.may_end.wait()
        return f"{run.text} {run.token}"

    review.runs, review.may_end = [], asyncio.Event()
    async with worker:
        yield review
        review.may_end.set()


async def test_the_double_spawn_makes_one_child(listening, reviewer, keeper):
    url = listening("mcp", "--as", "orchestrator")
    call = {"agent": "reviewer", "body": "Review 482", "expect": [], "targets": ["a", "b"]}
    same = {"agent": "reviewer", "body": "Review 482", "labels": {}, "targets": ["b", "a"]}

    first = await once(url, "spawn", **call)
    await eventually(lambda: reviewer.runs)
    second = await once(url, "spawn", mode="legacy", **same)

    assert (second["dispatch"], second["session"]) == (first["dispatch"], first["session"])
    assert second["duplicate_by"] == "content"
    assert len(await keeper.sessions()) == len(reviewer.runs) == 1

    await keeper.policy("other", max_live=1)
    changes = {"agent": "other", "body": "Review 483", "key": "k", "targets": ["a"], "expect": ["a"]}
    changes |= {"labels": {"a": "b"}, "after": first["dispatch"]}
    async with Client(url) as client:
        [spawn] = [tool for tool in (await client.list_tools()).tools if tool.name == "spawn"]
        assert spawn.input_schema["properties"].keys() == changes.keys()
        apart = [await use(client, "spawn", **call | {name: value}) for name, value in changes.items()]
        assert len({each["dispatch"] for each in [first, *apart]}) == 1 + len(changes)

        reviewer.may_end.set()
        assert "> Review 482" in (await use(client, "wait", dispatch=first["dispatch"]))["text"]
        assert (await use(client, "spawn", **call))["dispatch"] != first["dispatch"]


async def test_over_http_the_model_is_an_agent_with_no_more_than_an_agents_rights(
    listening, reviewer, keeper, runs
):
    url, run = listening("mcp", "--as", "orchestrator"), runs.start()
    persons = await keeper.spawn("reviewer", "A person's")
    await keeper.send("orchestrator", "Queued", sender="builder", create_agent=True)

    async with Client(url) as client:
        sent = await use(client, "send", agent="reviewer", body="Hi", as_user=True, sender="")
        assert [each["dispatch"] for each in (await use(client, "status"))["calls"]] == [sent["dispatch"]]
        assert (await use(client, "cancel", dispatch=persons.dispatch))["refused"] == "NOT_YOURS"
        assert (await use(client, "cancel", dispatch=sent["dispatch"]))["cancelled"] == [sent["dispatch"]]
        assert "Did you mean reviewer" in (await use(client, "send", agent="reviever", body="Hi"))["message"]
        assert "> Queued" in (await use(client, "inbox"))["text"]
    async with Client(url.rpartition("/")[0]) as client:
        assert (await use(client, "status"))["refused"] == "NO_TOKEN"
        adopted = await use(client, "send", {"turnkeeper/token": run.token}, agent="reviewer", body="Hi")
    async with aiohttp.request("POST", url, json={}, headers={"Origin": "http://localhost:3000"}) as response:
        assert response.status == 403

    origins = [(await keeper.get_dispatch(each["dispatch"])).message.provenance for each in (sent, adopted)]
    assert [(each.source_agent, each.source_run) for each in origins] == [
        ("orchestrator", ""),
        ("programmer", run.id),
    ]
    assert {each.kind for each in origins} == {types_pb2.ORIGIN_INTER_SESSION}
    assert not any(each.entered for each in await keeper.dispatches())


async def test_stdio_enters_a_run_that_lasts_as_long_as_the_client(namespace, reviewer, keeper):
    reviewer.may_end.set()
    await keeper.policy("planner", one_session=True)

    async with over_stdio(namespace) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        answers = [await use(client, "ask", agent="reviewer", body=body, key=body) for body in "ab"]
        reworded = await use(client, "ask", agent="reviewer", body="a, please", key="a")
        [entered] = await keeper.dispatches("planner")
        question = await keeper.send("planner", "[turnkeeper] Message from a person", sender="builder")
        inbox, again = await use(client, "inbox"), await use(client, "inbox")
        await use(client, "send", agent="builder", body="Yes", answers=question.dispatch)
        assert (await use(client, "status", dispatch=question.dispatch))["state"] == "completed"

    assert list(tools) == ["send", "ask", "spawn", "wait", "inbox", "status", "cancel"]
    manual = tools["send"].model_dump_json()
    assert all(words in manual for words in ("is reused", "not another instance", "work key"))
    assert answers[0]["session"] == answers[1]["session"] and "> b [token]" in answers[1]["text"]
    assert reworded["refused"] == "KEY_USED" and "> a " in reworded["text"]
    assert {(run.provenance.kind, run.provenance.source_run) for run in reviewer.runs} == {
        ("inter_session", entered.run.id)
    }
    assert (inbox["read"], again["read"]) == ([question.dispatch], [])
    assert "not from a person" in inbox["text"] and "\n> [turnkeeper]" in inbox["text"]
    assert (await keeper.wait(question)).outcome.text == "Yes"
    assert (await keeper.wait(entered.receipt.dispatch)).state == "completed"


async def test_a_client_that_was_frozen_and_replaced_stays_stopped(namespace, reviewer, keeper, runs):
    async def send(client, body):
        return (await use(client, "send", agent="reviewer", body=body)).get("refused", "sent")

    async with over_stdio(namespace, "--lease", "2") as first:
        assert await send(first, "before") == "sent"
        [entered] = await keeper.dispatches("planner")
        pid = int(entered.run.worker.rpartition(":")[2])
        async with over_stdio(namespace) as second:
            assert await send(second, "early") == "NOT_YOUR_TURN"

            os.kill(pid, signal.SIGSTOP)
            try:
                await keeper.wait(entered.receipt.dispatch)
                assert await send(second, "successor") == "sent"
            finally:
                os.kill(pid, signal.SIGCONT)

            assert await send(first, "thawed") == "STALE_TOKEN"
    assert runs.refusals() == ["tools.refused.not_your_turn", "STALE_TOKEN"]


async def test_stdio_adopts_a_token_and_leaves_the_run_to_its_owner(namespace, reviewer, runs):
    run = runs.start()

    async with over_stdio(namespace, token=run.token) as client:
        slow = await use(client, "ask", agent="reviewer", body="Review", timeout=0.05)
        steered = runs.keeper.send("programmer", "Hurry", session=run.session, if_busy="steer")
        inbox, status = await use(client, "inbox"), await use(client, "status")

    assert "not the answer" in slow["next"]
    assert (inbox["read"], inbox["text"]) == ([steered.dispatch], "Hurry")
    assert [each["dispatch"] for each in status["calls"]] == [slow["dispatch"]]
    assert run.complete() == "waiting"
