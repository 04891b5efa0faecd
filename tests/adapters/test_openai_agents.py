"""The OpenAI Agents adapter on the real library, with the library's own scripted model."""

import asyncio
import uuid

import pytest
from agents import Agent, RunConfig, RunContextWrapper, Runner, SQLiteSession, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

import turnkeeper
from turnkeeper.adapters.openai_agents import current_run, effect, guarded_session

OFFLINE = RunConfig(tracing_disabled=True)


def agent_of(tool, calls, name="support", then=None):
    steps = [[function_call(tool.name, {"order": "A1"}, call_id=uuid.uuid4().hex)] for _ in range(calls)]
    return Agent(name, tools=[tool], model=ScriptedModel([*steps, then or [assistant_message("Done.")]]))


def outputs(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


async def turn(keeper, agent, session="ticket-17"):
    async with guarded_session(keeper, agent, session):
        kept = None if isinstance(session, str) else session
        return outputs(await Runner.run(agent, "Refund order A1.", session=kept, run_config=OFFLINE))


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @function_tool
    @effect("order:{order}")
    def refund(context: RunContextWrapper, order: str) -> str:
        """Refund an order."""
        paid.append(current_run().dispatch)
        return f"Refund {len(paid)} made."

    return refund


async def test_a_repeated_call_is_one_effect_and_a_new_turn_makes_another(keeper, refund, paid):
    assert (refund.description, list(refund.params_json_schema["properties"])) == (
        "Refund an order.",
        ["order"],
    )
    assert await turn(keeper, agent_of(refund, 2)) == ["Refund 1 made."] * 2
    assert await turn(keeper, agent_of(refund, 1)) == ["Refund 2 made."]

    [made] = await keeper.effects(paid[0])
    assert (made.target, made.state) == ("order:A1", "succeeded")


async def test_a_turn_that_is_tried_again_does_not_repeat_what_the_failed_one_did(keeper, refund):
    with pytest.raises(ConnectionError):
        await turn(keeper, agent_of(refund, 1, then=ConnectionError("The model is away.")))

    assert await turn(keeper, agent_of(refund, 1)) == ["Refund 1 made."]


async def test_an_error_that_the_library_swallows_is_unknown_until_it_is_resolved(keeper, paid):
    @function_tool
    @effect()
    async def refund(order: str) -> str:
        paid.append(order)
        if len(paid) == 1:
            raise TimeoutError("The bank did not answer.")
        return "Made."

    _, refused = await turn(keeper, agent_of(refund, 2))
    [refused_later] = await turn(keeper, agent_of(refund, 1))

    [unknown] = await keeper.effects()
    assert unknown.id in refused and unknown.id in refused_later and paid == ["A1"]
    await keeper.resolve(unknown.id, "failed")
    assert await turn(keeper, agent_of(refund, 1)) == ["Made."]


async def test_two_turns_of_a_session_do_not_interleave(keeper, refund):
    session = SQLiteSession("ticket-17")
    first, second = agent_of(refund, 1), agent_of(refund, 1)

    await asyncio.gather(turn(keeper, first, session), turn(keeper, second, session))

    kinds = [item.get("role") or item["type"] for item in await session.get_items()]
    assert kinds == ["user", "function_call", "function_call_output", "assistant"] * 2
    session.close()


async def test_an_agent_that_a_tool_runs_has_that_run_as_its_sender(keeper, refund, paid):
    @function_tool
    async def escalate(order: str) -> str:
        return (await turn(keeper, agent_of(refund, 1, name="billing")))[0]

    assert await turn(keeper, agent_of(escalate, 1)) == ["Refund 1 made."]
    origin = turnkeeper.Message((await keeper.get_dispatch(paid[0])).message).provenance
    assert (origin.kind, origin.source_agent) == ("inter_session", "support")


async def test_the_model_is_told_why_a_tool_did_not_run(keeper, refund, paid):
    async with keeper.enter("fraud", targets=["order:A1"]) as holder:
        [held] = await turn(keeper, agent_of(refund, 1))
    [unguarded] = outputs(await Runner.run(agent_of(refund, 1), "Refund.", run_config=OFFLINE))

    assert holder.id in held and "only inside" in unguarded and paid == []
