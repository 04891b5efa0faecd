"""Orders of OpenClaw's hooks that the real gateway in `make runtimes` meets only by chance."""

import asyncio

import pytest

import turnkeeper
from tests.support.waiting import eventually
from turnkeeper.adapters.openclaw import provenance
from turnkeeper.adapters.openclaw.gateway import Gateway

PLANNER, RESEARCHER = "agent:planner:main", "agent:researcher:main"
CALL = {"runId": "asks", "toolCallId": "1", "toolName": "sessions_send", "params": {"message": "Which port?"}}
SKIP = {"handled": True, "reply": {"text": "REPLY_SKIP"}}


@pytest.fixture
async def gateway(keeper):
    gateway = Gateway(keeper, on_stop=lambda run: None)
    await start(gateway, "asks", PLANNER, "Find out.")
    await gateway.before_tool(CALL)
    yield gateway
    await gateway.close()


async def start(gateway, run, key, prompt, source=None):
    given = source and {"kind": "inter_session", "sourceSessionKey": source, "sourceTool": "sessions_send"}
    turn = {"runId": run, "sessionKey": key, "prompt": prompt, "inputProvenance": given}
    context = await gateway.prepare(turn)
    await gateway.admit(turn)
    return context.get("appendContext", "")


async def end(gateway, run, text="Done."):
    await gateway.end({"runId": run, "ending": {"phase": "end", "terminalReply": {"text": text}}})


async def returned(gateway, status):
    result = {"runId": "answers", "status": status, "sessionKey": RESEARCHER, "targetDisposition": "queued"}
    await gateway.after_tool(CALL | {"result": result})


async def reply_step(gateway, text="Port 7411."):
    header = (
        f"[Inter-session message] sourceSession={RESEARCHER} sourceTool=sessions_send isUser=false\nRouted.\n"
    )
    return await gateway.claim({"runId": "step", "sessionKey": PLANNER, "prompt": header + text})


async def test_an_echo_that_overtakes_the_end_of_the_askers_run_is_skipped(gateway):
    await start(gateway, "answers", RESEARCHER, "Which port?", PLANNER)
    await asyncio.gather(returned(gateway, "ok"), end(gateway, "answers", "Port 7411."))

    assert await reply_step(gateway) == SKIP
    assert await reply_step(gateway, "A message that the plugin never saw sent.") is None


async def test_an_answer_that_an_earlier_turn_has_read_is_not_delivered_again(gateway):
    await returned(gateway, "accepted")
    await end(gateway, "asks")
    await start(gateway, "answers", RESEARCHER, "Which port?", PLANNER)
    await end(gateway, "answers", "Port 7411.")
    assert await reply_step(gateway) is None

    assert "> Port 7411." in await start(gateway, "cuts in", PLANNER, "Any news?")
    assert await reply_step(gateway) == SKIP


async def test_a_send_that_still_queues_when_its_sender_ends_keeps_its_origin_and_its_answer(gateway, keeper):
    await start(gateway, "busy", "agent:researcher:other", "Think hard.")
    queued = asyncio.create_task(start(gateway, "answers", RESEARCHER, "Which port?", PLANNER))
    await asyncio.sleep(0)
    await returned(gateway, "accepted")
    await end(gateway, "asks")
    await end(gateway, "busy")
    await queued

    [answering] = await keeper.dispatches("researcher")
    assert answering.message.provenance.source_run
    await end(gateway, "answers", "Port 7411.")
    assert await reply_step(gateway) is None


async def test_a_turn_that_is_aborted_while_it_queues_gives_up_its_place(gateway, keeper):
    queued = asyncio.create_task(start(gateway, "second", "agent:planner:other", "Me too."))
    await eventually(lambda: count(keeper, 2))

    await end(gateway, "second")

    await eventually(lambda: count(keeper, 1))
    assert queued.cancelled()


async def count(keeper, unfinished):
    return len(await keeper.dispatches()) == unfinished


@pytest.mark.parametrize(
    "given",
    [
        {"kind": "external_user", "sourceChannel": "slack"},
        {"kind": "internal_system", "sourceTool": "cron"},
        {"kind": "inter_session", "sourceSessionKey": PLANNER, "sourceChannel": "slack", "sourceTool": "x"},
    ],
)
async def test_input_provenance_survives_the_way_there_and_back(keeper, given):
    async with keeper.enter("researcher", **provenance.as_options({"inputProvenance": given})) as run:
        assert provenance.as_input_provenance(run.message) == given


async def test_a_label_cannot_make_an_agents_message_a_persons(keeper):
    labels = {"openclaw.kind": "external_user"}
    sent = await keeper.send("planner", "Approved.", sender="monitor", labels=labels, create_agent=True)

    message = turnkeeper.Message((await keeper.get_dispatch(sent)).message)
    assert provenance.as_input_provenance(message) == {"kind": "inter_session"}
