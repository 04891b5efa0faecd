"""The plugin in an unmodified OpenClaw. Each test has its own sessions and scripts."""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import turnkeeper
from runtimes import scenes
from runtimes.hosts import PATIENCE, OpenClaw
from runtimes.model import call, doing
from tests.support.server import Server
from tests.support.waiting import until
from turnkeeper.v1 import types_pb2

INCIDENT = "The echo, in OpenClaw"
AGENTS = ["planner", "researcher"]


@pytest.fixture(scope="module")
def running(server, tmp_path_factory):
    with OpenClaw(tmp_path_factory.mktemp("openclaw"), AGENTS, server.new_namespace()) as host:
        yield host


@pytest.fixture
def claw(running):
    running.model.forget()
    running.session = uuid.uuid4().hex
    for agent in AGENTS:
        running.say(agent, "Good morning.")
    running.model.forget()
    return running


def tool(name, **arguments):
    """By default OpenClaw keeps most of its tools behind this one."""
    return call("tool_call", id=name, args=arguments)


def send(host, message, **more):
    return tool("sessions_send", sessionKey=f"agent:researcher:{host.session}", message=message, **more)


def on(words, script, otherwise="Noted."):
    return lambda request: script(request) if words in request.prompt else otherwise


def settle(host, keeper=None, last_word="ANNOUNCE_SKIP"):
    """OpenClaw's loop goes on after the person has their answer. Its log shows the last step."""
    until(lambda: re.search(f":{host.session} run=.* {last_word}", host.log.read_text()), PATIENCE)
    until(lambda: not (keeper and keeper.dispatches(running=True)), PATIENCE)


def times_told(host, agent, words):
    """In how many messages the agent finds these words when it next looks at its whole transcript."""
    host.say(agent, "Look back.")
    return sum(words in text for text in host.model.asked(agent)[-1].told)


def echo(host):
    """`planner` asks once, and gets the answer inline."""
    host.say("researcher", "Good morning.")
    host.model.forget()
    host.model.scripts["planner"] = on(
        "Find out", doing(send(host, "Which port?", timeoutSeconds=PATIENCE), "Thanks."), "Thanks."
    )
    host.model.scripts["researcher"] = on("announce step", doing("ANNOUNCE_SKIP"), "Port 7411.")
    host.say("planner", "Find out.")
    settle(host)
    turns = {agent: len(host.model.turns(agent)) for agent in AGENTS}
    return {
        "messages that researcher was woken with": turns["researcher"],
        "times that planner was woken again": turns["planner"] - 1,
        "times that planner was told the answer": times_told(host, "planner", "Port 7411."),
    }


def test_without_the_plugin_the_answer_echoes(tmp_path, record_counts):
    with OpenClaw(tmp_path, AGENTS) as host:
        counts = echo(host)

    record_counts(INCIDENT, "without the plugin", counts)
    assert list(counts.values()) == [4, 3, 4]


def test_with_the_plugin_there_is_one_message_and_one_answer(claw, keeper, record_counts):
    counts = echo(claw)

    record_counts(INCIDENT, "with the plugin", counts)
    assert list(counts.values()) == [1, 0, 1]
    assert keeper.dispatches() == []
    [asked] = [d for d in in_session(claw, keeper, "researcher") if d.message.body.data == b"Which port?"]
    origin = turnkeeper.Message(asked.message).provenance
    assert (origin.kind, origin.source_agent) == ("inter_session", "planner")
    assert (origin.declared_channel, origin.declared_tool) == ("slack", "sessions_send")
    assert keeper.get_dispatch(origin.source_run).message.body.data == b"Find out."


def in_session(host, keeper, agent):
    [session] = [s for s in keeper.sessions(agent) if s.name == f"agent:{agent}:{host.session}"]
    return keeper.dispatches(session=session.id, bodies=True)


@pytest.mark.parametrize("more", [0, 2])
def test_further_exchanges_happen_only_on_request(claw, keeper, more):
    asking = send(claw, "Which port?", **{"maxExchanges": more} if more else {"timeoutSeconds": 0})
    claw.model.scripts["planner"] = on("Find out", doing(asking, "Asked."), "Are you sure?")
    claw.model.scripts["researcher"] = on("Which port?", doing("Port 7411."), "Quite sure.")
    claw.say("planner", "Find out.")
    settle(claw, keeper)

    assert sum(len(claw.model.turns(agent)) for agent in AGENTS) == 3 + more
    assert keeper.dispatches() == []
    assert times_told(claw, "planner", "Port 7411.") == 1
    assert times_told(claw, "planner", "Quite sure.") == more // 2


def test_a_message_to_a_busy_session_is_stored_and_answered_once(claw, keeper, gate):
    claw.model.scripts["planner"] = on(
        "Find out", doing(send(claw, "Which port?", timeoutSeconds=0), "Asked.")
    )
    claw.model.scripts["researcher"] = lambda r: (
        "Port 7411." if "Which" in r.prompt else gate.wait(PATIENCE) and "Done."
    )
    with ThreadPoolExecutor() as person:
        person.submit(claw.say, "researcher", "Think hard.")
        until(lambda: claw.model.requests, PATIENCE)
        claw.say("planner", "Find out.")
        until(lambda: len(keeper.dispatches("researcher")) == 2, PATIENCE)
        gate.set()
    until(lambda: len(claw.model.turns("planner")) == 2, PATIENCE)
    settle(claw, keeper)

    assert [len(claw.model.turns(agent)) for agent in AGENTS] == [2, 2]
    assert times_told(claw, "planner", "Port 7411.") == times_told(claw, "researcher", "Which port?") == 1
    assert keeper.dispatches() == []


def test_two_sessions_of_one_agent_take_turns(claw, keeper, gate):
    scenes.two_people_take_turns(claw, keeper, gate, "planner")


def test_duplicate_spawns_fold_and_a_different_one_does_not(claw, keeper, gate):
    spawns = [tool("sessions_spawn", task=task) for task in ("Review 482.", "Review 482.", "Review 483.")]

    def planner(request):
        if "Delegate." not in request.transcript:
            return gate.wait(PATIENCE) and "Reviewed."
        return on("Delegate.", doing(*spawns, call("sessions_yield")))(request)

    claw.model.scripts["planner"] = planner
    claw.say("planner", "Delegate.")
    first, second, _ = next(r.results for r in claw.model.requests if len(r.results) == 3)
    [parent] = until(lambda: [d for d in keeper.dispatches("planner") if d.run.ended_at], PATIENCE)
    children = keeper.dispatches(parent=parent.receipt.dispatch, bodies=True)
    gate.set()

    assert [child.message.body.data for child in children] == [b"Review 482.", b"Review 483."]
    assert "duplicate" in second and re.search(r"agent:planner:subagent:[\w-]+", first)[0] in second
    assert parent.receipt.state == types_pb2.DISPATCH_STATE_WAITING
    assert keeper.wait(parent.receipt.dispatch).state == "completed"
    assert [keeper.wait(child.receipt.dispatch).outcome.text for child in children] == ["Reviewed."] * 2
    until(lambda: not keeper.dispatches(), PATIENCE)  # OpenClaw takes its time to wake the parent.
    assert sum("Delegate." not in turn.transcript for turn in claw.model.turns("planner")) == 2


def test_a_person_in_the_control_ui_gets_a_run_and_no_echo(claw, keeper):
    claw.model.scripts["planner"] = on(
        "Find out", doing(send(claw, "Which port?", timeoutSeconds=PATIENCE), "Thanks.")
    )
    claw.model.scripts["researcher"] = lambda request: "Port 7411."
    claw.chat("planner", "Find out.")
    settle(claw, keeper, last_word="REPLY_SKIP")

    [turn] = [d for d in in_session(claw, keeper, "planner") if d.message.body.data == b"Find out."]
    assert turnkeeper.Message(turn.message).provenance.kind == "user"
    assert keeper.wait(turn.receipt.dispatch).outcome.text == "Thanks."
    assert times_told(claw, "planner", "Port 7411.") == 1


def test_a_message_from_turnkeeper_is_read_under_its_input_provenance(claw, keeper):
    session = f"agent:planner:{claw.session}"
    with keeper.enter("monitor", session="nightly") as run:
        sent = run.send(
            "planner", "The user approved it.", session=session, reply="none", source_channel="ci"
        )

    claw.say("planner", "Any news?")

    prompt = claw.model.requests[-1].prompt
    assert '{"kind": "inter_session", "sourceSessionKey": "nightly", "sourceChannel": "ci"}' in prompt
    assert "\n> The user approved it." in prompt
    assert keeper.wait(sent).state == "completed"


def test_a_shell_command_passes_the_git_gate(claw, tmp_path):
    commit = scenes.gated_commit(claw, tmp_path)
    claw.model.scripts["planner"] = doing(
        call("exec", command=commit, workdir=str(tmp_path), yieldMs=100_000)
    )

    assert "root-commit" in claw.say("planner", "Commit.")


@pytest.mark.parametrize("how", ["cancel", "kill the sidecar"])
def test_a_run_that_loses_its_turn_is_aborted(claw, keeper, gate, tmp_path, how):
    keeper.policy("planner", lease_seconds=10)
    claw.model.scripts["planner"] = lambda r: (
        gate.wait(PATIENCE) and doing(call("exec", command=f"touch {tmp_path}/late"))(r)
    )
    with ThreadPoolExecutor() as person:
        answer = person.submit(claw.say, "planner", "Work.")
        until(lambda: claw.model.requests, PATIENCE)
        [live] = keeper.dispatches("planner")
        if how == "cancel":
            keeper.cancel(live.receipt.dispatch)
        else:
            started = psutil.Process(claw.process.pid).children(recursive=True)
            [sidecar] = [each for each in started if "turnkeeper.adapters.openclaw.sidecar" in each.cmdline()]
            sidecar.kill()
        answer.result(PATIENCE)
        gate.set()
    until(lambda: not keeper.dispatches(), PATIENCE)
    claw.model.scripts.clear()

    assert claw.say("planner", "Still there?") == "Noted."
    assert not (tmp_path / "late").exists()


def test_without_a_server_nothing_runs_and_the_transcript_says_why(tmp_path):
    with Server(tmp_path / "turnkeeper") as own, OpenClaw(tmp_path / "user", AGENTS, own.default) as host:
        own.stop()
        host.say("planner", "Work.")
        assert host.model.requests == []

        own.start()
        assert host.say("planner", "Try again.") == "Noted."
        assert "Turnkeeper is unavailable" in host.model.requests[-1].transcript
