import asyncio
import json
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from tests.support.server import TURNKEEPER
from tests.support.waiting import eventually
from turnkeeper.gates.mcp.targets import ToolRule, targets_of
from turnkeeper.gates.refusals import GateRefused


@pytest.fixture
def gated(namespace, tool_server):
    """The official client, the gate, and a real server behind it."""

    def connect(*options, token="", mode="auto"):
        arguments = ["gate", "mcp", "--target", "jira:{key}", *options, "--", *tool_server]
        environment = namespace.environment(TURNKEEPER_TOKEN=token)
        return Client(StdioServerParameters(command=TURNKEEPER, args=arguments, env=environment), mode=mode)

    return connect


async def comment(client, text="text", run=None, key=None):
    """Which of the server's calls answered, or why the gate refused."""
    meta = {"turnkeeper/token": run and run.token, "turnkeeper/idempotencyKey": key}
    result = await client.call_tool("comment", {"key": "OPS-17", "text": text}, meta=meta)
    return result.meta["turnkeeper/reason"] if result.is_error else result.structured_content["result"]


async def seen(client, **arguments):
    return (await client.call_tool("seen", arguments)).structured_content


async def has_seen(client, count):
    return len((await seen(client))["calls"]) == count


async def test_a_run_that_was_frozen_and_replaced_changes_nothing(gated, agent, runs):
    async with gated(token=agent.token) as client:
        assert await comment(client, "before") == 1
        successor = await asyncio.to_thread(agent.freeze_replace_and_thaw, runs)
        assert await comment(client, "successor", successor) == 2

        assert await comment(client, "thawed") == "STALE_TOKEN"
        told = await seen(client)

    first, second = (call["meta"] for call in told["calls"])
    assert (
        first["turnkeeper/fence"]
        < second["turnkeeper/fence"]
        == successor.check("jira:OPS-17").holds[0].fence
    )
    assert first["turnkeeper/idempotencyKey"] != second["turnkeeper/idempotencyKey"]
    assert "tkt:" not in json.dumps(told)
    assert runs.refusals() == ["STALE_TOKEN"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_reads_pass_and_repeats_follow_the_rule(gated, runs, mode):
    run = runs.start()
    async with gated(mode=mode) as client:
        assert await comment(client) == "NO_TOKEN"
        assert (await client.read_resource("tickets://motto")).contents[0].text == "One comment."
        assert [await comment(client, run=run, key=key) for key in (None, None, "a", "a")] == [1, 2, 3, 3]
        assert await comment(client, run=runs.start("reviewer")) == "TARGET_HELD"

        run = runs.next_attempt(run)
        assert [await comment(client, run=run) for _ in range(4)] == [1, 2, 3, 4]

        impatient = asyncio.create_task(comment(client, "slow", run))
        await eventually(lambda: has_seen(client, 5))
        impatient.cancel()
        await asyncio.wait([impatient])
        await seen(client, release=True)
        await eventually(lambda: runs.keeper.effects(run.dispatch)[-1].state == "succeeded")
        assert [await comment(client, "slow", run) for _ in range(2)] == [5, 6]

    assert runs.refusals() == ["mcp.refused.no_token", "TARGET_HELD"]


async def test_an_error_or_a_timeout_is_unknown_and_is_not_run_again(gated, runs):
    run = runs.start()
    async with gated("--timeout", "2", "--not-done", "run_*", token=run.token) as client:
        for tool in "pay", "pay", "run_tests", "run_tests":
            assert (await client.call_tool(tool)).is_error
        assert [await comment(client, "slow") for _ in range(2)] == ["NO_ANSWER", "UNKNOWN"]

        assert [call["text"] for call in (await seen(client))["calls"]] == [
            "pay",
            "run_tests",
            "run_tests",
            "slow",
        ]
        assert await comment(client, "crash") == "NO_ANSWER"

    assert [effect.state for effect in runs.keeper.effects(run.dispatch)] == [
        "unknown",
        "failed",
        "unknown",
        "unknown",
    ]


def test_a_call_that_the_gate_cannot_judge_never_reaches_the_server(namespace, tmp_path):
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "pay"}}
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    lines = [
        json.dumps([call | {"id": 1}]),
        json.dumps(call),
        json.dumps(call | {"id": 2}) + ",",
        json.dumps(ping),
    ]

    done = namespace.cli(
        "gate", "mcp", "--", "sh", "-c", "cat > got; :", cwd=tmp_path, input="\n".join(lines) + "\n"
    )

    assert [json.loads(line)["error"]["code"] for line in done.stdout.splitlines()] == [-32600] * 3
    assert json.loads((tmp_path / "got").read_text()) == ping


def test_the_gate_ends_with_its_server_and_with_its_status(namespace):
    command = [TURNKEEPER, "gate", "mcp", "--", "sh", "-c", "exit 7"]

    with subprocess.Popen(command, env=namespace.environment(), stdin=subprocess.PIPE) as gate:
        assert gate.wait(60) == 7


def test_targets_come_from_every_rule_that_applies():
    rules = [
        ToolRule(text)
        for text in ("move_*=file:{from:exact}", "move_*=file:{to:exact}", "pr:{number}", "lint=")
    ]

    assert targets_of(rules, "move_file", {"from": "a", "to": "B"}) == ["file:a", "file:B"]
    assert (
        targets_of(rules, "merge", {"number": 7.0})
        == targets_of(rules, "merge", {"number": " 7"})
        == ["pr:7"]
    )
    assert (targets_of(rules, "lint", {}), targets_of(rules, "other", {})) == ([], ["mcp:other"])
    for tool, arguments in ("move_file", {"from": "a"}), ("merge", {"number": [7, 8]}):
        with pytest.raises(GateRefused, match="NO_TARGET"):
            targets_of(rules, tool, arguments)
