"""The LangGraph adapter on the real library. Only the model's node is scripted."""

import asyncio
import uuid

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, interrupt

import turnkeeper
from tests.support.waiting import eventually
from turnkeeper.adapters.langgraph import current_run, guarded_thread, tool_node
from turnkeeper.v1.keeper_pb2 import ListEventsRequest
from turnkeeper.v1.types_pb2 import EFFECT_STATE_SUCCEEDED

THREAD = {"configurable": {"thread_id": 17}}
REQUEST = {"messages": [("user", "Refund order A1.")]}
REFUND = ("refund", {"order": "A1"})


def graph_of(tools, *steps, **options):
    """Each step is the calls that the model makes at once. They start over with each human message."""

    def model(state):
        since = next(i for i, message in enumerate(reversed(state["messages"])) if message.type == "human")
        done = sum(message.type == "ai" for message in state["messages"][len(state["messages"]) - since :])
        calls = [{"name": name, "args": args, "id": uuid.uuid4().hex} for name, args in [*steps, []][done]]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    graph = StateGraph(MessagesState)
    graph.add_node("model", model).add_node("tools", tool_node(tools, {"refund": "order:{order}"}, **options))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(checkpointer=InMemorySaver())


def results(state):
    return [message.text for message in state["messages"] if isinstance(message, ToolMessage)]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool
    def refund(order: str) -> str:
        """Refund an order."""
        paid.append(current_run().id)
        return f"Refund {len(paid)} made."

    return refund


@pytest.fixture
def flaky_refund(paid):
    @tool
    def refund(order: str) -> str:
        """Refund an order."""
        paid.append(order)
        raise TimeoutError("The bank did not answer.")

    return refund


async def invoke(keeper, graph, given=REQUEST, agent="support"):
    async with guarded_thread(keeper, agent, THREAD):
        return await graph.ainvoke(given, THREAD)


async def test_a_repeated_call_is_one_effect_and_a_new_request_makes_another(keeper, refund, paid):
    graph = graph_of([refund], [REFUND, REFUND], [REFUND])

    assert results(await invoke(keeper, graph)) == ["Refund 1 made."] * 3
    assert results(await invoke(keeper, graph))[3:] == ["Refund 2 made."] * 3
    [effect] = await keeper.effects(paid[0].partition(".")[0])
    assert (effect.target, effect.state) == ("order:A1", "succeeded")


def test_it_works_without_an_event_loop(namespace, refund):
    graph = graph_of([refund], [REFUND], [REFUND])

    with namespace.connect_sync() as keeper:
        with guarded_thread(keeper, "support", THREAD):
            assert results(graph.invoke(REQUEST, THREAD)) == ["Refund 1 made."] * 2
        assert [session.name for session in keeper.sessions("support")] == ["17"]


async def test_two_invocations_of_a_thread_take_turns_and_lose_nothing(keeper, refund):
    graph = graph_of([refund], [REFUND])

    await asyncio.gather(invoke(keeper, graph), invoke(keeper, graph))

    assert results(graph.get_state(THREAD).values) == ["Refund 1 made.", "Refund 2 made."]


async def test_an_unknown_effect_is_not_repeated_by_a_resume_or_a_new_request(keeper, flaky_refund, paid):
    graph = graph_of([flaky_refund], [REFUND])
    with pytest.raises(TimeoutError):
        await invoke(keeper, graph)

    resumed, asked_again = await invoke(keeper, graph, None), await invoke(keeper, graph)

    [unknown] = await keeper.effects()
    assert unknown.id in results(resumed)[-1] and unknown.id in results(asked_again)[-1]
    assert paid == ["A1"]


async def test_a_handled_error_is_unknown_too_but_bad_arguments_are_not(keeper, flaky_refund, paid):
    graph = graph_of(
        [flaky_refund],
        [("refund", {"order": [1]})],
        [("refund", {})],
        [REFUND],
        [REFUND],
        handle_tool_errors=True,
    )

    malformed, lacking, failed, refused = results(await invoke(keeper, graph))

    [unknown] = await keeper.effects()
    assert "valid string" in malformed and "needs its argument 'order'" in lacking
    assert "did not answer" in failed and unknown.id in refused
    assert paid == ["A1"]


async def test_an_interrupt_before_acting_is_resumed_and_its_sibling_is_not_repeated(keeper, paid):
    async def sibling_has_succeeded():
        events = (await keeper.call(ListEventsRequest())).events
        return any(event.effect_ended.state == EFFECT_STATE_SUCCEEDED for event in events)

    @tool
    async def refund(order: str) -> str:
        """Refund an order."""
        if order == "B2":
            # A sibling that the interrupt cuts short would rightly be unknown.
            await eventually(sibling_has_succeeded)
            interrupt("Approve?")
        paid.append(order)
        return "Made."

    @tool
    async def later() -> str:
        """Let the siblings go first."""
        await eventually(lambda: paid)
        return "Later."

    graph = graph_of([refund, later], [REFUND, ("refund", {"order": "B2"}), ("later", {})])
    assert "__interrupt__" in await invoke(keeper, graph)

    assert results(await invoke(keeper, graph, Command(resume=True))) == ["Made.", "Made.", "Later."]
    assert paid == ["A1", "B2"]


async def test_a_target_that_another_run_holds_is_refused_to_the_model(keeper, refund, paid):
    async with keeper.enter("fraud", targets=["order:a1"]) as holder:
        [refusal] = results(await invoke(keeper, graph_of([refund], [REFUND])))

    assert holder.id in refusal and paid == []


async def test_a_cancelled_run_stops_before_its_next_tool(keeper, refund, paid):
    @tool
    async def think() -> str:
        """Take a while."""
        await keeper.cancel(current_run().dispatch)
        await asyncio.Event().wait()

    with pytest.raises(turnkeeper.Stopped):
        await invoke(keeper, graph_of([think, refund], [("think", {})], [REFUND]))
    assert paid == []


def test_misuse_fails_closed_with_its_cause(refund, paid):
    with pytest.raises(turnkeeper.TurnkeeperError, match="only inside `guarded_thread`"):
        graph_of([refund], [REFUND]).invoke(REQUEST, THREAD)
    with pytest.raises(ValueError, match="'refnud', which is none of refund"):
        tool_node([refund], {"refnud": ""})
    with pytest.raises(ValueError, match="names no thread"):
        guarded_thread(None, "support", {})
    assert paid == []
