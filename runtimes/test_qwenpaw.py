"""The plugin in an unmodified QwenPaw. Each test gives the agents a new script."""

import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnkeeper
from runtimes import scenes
from runtimes.hosts import PATIENCE, QwenPaw
from runtimes.model import call, doing
from tests.console.viewer import signed_in
from tests.support.server import Server
from tests.support.waiting import until
from turnkeeper.v1 import types_pb2

INCIDENT = "Shadow instances, in QwenPaw"
AGENTS = ["builder", "programmer"]
REPORTS = [f"Report {number}: batch B has been built." for number in range(1, 5)]


@pytest.fixture(scope="module")
def running(server, tmp_path_factory):
    with QwenPaw(tmp_path_factory.mktemp("qwenpaw"), AGENTS, server.new_namespace()) as host:
        yield host


@pytest.fixture
def paw(running, keeper):
    yield running
    for session in keeper.sessions():
        if not session.closed_at:
            keeper.close(session.id, wait=True)
    running.model.forget()


def submit(text, to_agent="programmer", **more):
    return call("submit_to_agent", to_agent=to_agent, text=text, **more)


def task_ids(text):
    return re.findall(r"TASK_ID: ([^\]]+)", text)


def shadow_instances(host):
    """`builder` reports four times, naming no session. A `programmer` hands out C if it has not."""
    reported, read, handed_out = threading.Event(), [], []

    def programmer(request):
        if request.results:
            return "Batch C is handed out."
        reported.wait(PATIENCE)
        if not host.namespace:  # Without the plugin nothing queues, so the four do meet here.
            until(lambda: host.model.most_at_once["programmer"] == len(REPORTS), PATIENCE)
        read.append(re.findall(r"Report \d", request.prompt)[-1])
        return "C is in hand." if request.calls else submit("Build batch C.", to_agent="builder")

    def builder(request):
        if "Build batch C." not in request.prompt:
            return doing(*map(submit, REPORTS))(request)
        handed_out.append(request)
        return "Building."

    host.model.scripts.update(builder=builder, programmer=programmer)
    host.say("builder", "Report on your work.")
    reported.set()
    until(lambda: len(read) == len(REPORTS), PATIENCE)
    if host.namespace:
        with host.namespace.connect_sync() as keeper:
            until(lambda: not keeper.dispatches(), PATIENCE)
    else:
        until(lambda: len(handed_out) >= len(REPORTS), PATIENCE)
    return read, {
        "programmer's sessions": len(host.chats("programmer")),
        "programmer's runs at once": host.model.most_at_once["programmer"],
        "reports read": len(set(read)),
        "times that batch C was handed out": len(handed_out),
    }


def test_without_the_plugin_each_report_starts_a_shadow_instance(tmp_path, record_counts):
    with QwenPaw(tmp_path, AGENTS) as host:
        _, counts = shadow_instances(host)

    record_counts(INCIDENT, "without the plugin", counts)
    assert list(counts.values()) == [4, 4, 4, 4]


def test_with_the_plugin_one_programmer_reads_the_reports_in_order(server, tmp_path, record_counts):
    with QwenPaw(tmp_path, AGENTS, server.new_namespace()) as host:
        read, counts = shadow_instances(host)

    record_counts(INCIDENT, "with the plugin", counts)
    assert list(counts.values()) == [1, 1, 4, 1]
    assert read == sorted(read)


def test_an_answer_comes_back_inline_and_a_fork_is_another_conversation(paw, keeper):
    chats = [("First", {}), ("Second", {}), ("Aside", {"fork": True})]
    calls = [call("chat_with_agent", to_agent="programmer", text=text, **more) for text, more in chats]
    paw.model.scripts["builder"] = doing(*calls)
    paw.model.scripts["programmer"] = lambda request: (
        "I recall " + "+".join(re.findall("> (\\w+)", "\n".join(request.told)))
    )

    answer = paw.say("builder", "Talk.")

    assert re.findall("I recall (.*)", answer) == ["First", "First+Second", "Aside"]
    assert 'from an agent, not from a person: sender="builder"' in paw.model.turns("programmer")[0].prompt
    [session] = [session for session in keeper.sessions("builder") if not session.closed_at]
    [turn] = keeper.dispatches(session=session.id, bodies=True)
    assert turnkeeper.Message(turn.message).provenance.kind == "user"
    assert keeper.wait(turn.receipt.dispatch).outcome.text == answer


def test_the_tools_say_what_they_do_now(paw):
    paw.say("builder", "Hello.")

    for name in "chat_with_agent", "submit_to_agent":
        tool = paw.model.requests[-1].tools[name]
        for words in (
            "same session",
            "one run",
            "never dropped",
            "duplicate",
            "progress",
            "closing the session",
        ):
            assert words in tool["description"]
        assert "not another instance" in tool["parameters"]["properties"]["fork"]["description"]


def test_duplicate_tasks_fold_by_their_words_and_by_their_key(paw, keeper, gate):
    paw.model.scripts["programmer"] = lambda request: gate.wait(PATIENCE) and "Reviewed."
    paw.model.scripts["builder"] = doing(submit("Review."), submit("Review."), submit("Merge.", key="merge"))
    first = task_ids(paw.say("builder", "Delegate."))
    paw.model.scripts["builder"] = doing(submit("Please do the merge.", key="merge"))
    second = task_ids(paw.say("builder", "Delegate again."))
    gate.set()
    keeper.wait(second[0])
    paw.model.scripts["builder"] = doing(call("check_agent_task", task_id=first[0]))

    assert first[0] == first[1] != first[2] == second[0]
    assert "> Reviewed." in paw.say("builder", "How did it go?")
    assert len(paw.model.turns("programmer")) == 2


def test_two_people_in_two_chats_take_turns(paw, keeper, gate):
    scenes.two_people_take_turns(paw, keeper, gate, "programmer")


def test_a_background_task_shows_progress_in_the_console_and_is_stopped_from_there(
    paw, keeper, gate, tmp_path
):
    def programmer(request):
        if not request.results:
            return call("get_current_time")
        gate.wait(PATIENCE)
        return call("execute_shell_command", command=f"touch {tmp_path}/late")

    paw.model.scripts.update(builder=doing(submit("Work.")), programmer=programmer)
    [task] = task_ids(paw.say("builder", "Delegate."))
    console = signed_in(paw.namespace)
    until(lambda: "Step 2: thinking" in console.page(f"/dispatches/{task}").text, PATIENCE)

    console.post("/close", id=keeper.get_dispatch(task).receipt.session).json()
    end = until(lambda: keeper.get_dispatch(task).run.end, PATIENCE)
    gate.set()
    until(lambda: paw.model.quiet_for(3), PATIENCE)

    assert end == types_pb2.RUN_END_CONFIRMED
    assert len(paw.model.asked("programmer")) == 2
    assert not (tmp_path / "late").exists()


def test_closing_a_persons_session_stops_that_run_too(paw, keeper, gate):
    paw.model.scripts["programmer"] = lambda request: gate.wait(PATIENCE) and "Too late."
    with ThreadPoolExecutor() as person:
        answer = person.submit(paw.say, "programmer", "Work.")
        until(lambda: paw.model.requests, PATIENCE)
        [stop] = keeper.close(keeper.dispatches("programmer")[0].receipt.session, wait=True).stops

        assert stop.end == types_pb2.RUN_END_CONFIRMED
        assert "Too late" not in answer.result()


def test_an_answer_that_misses_the_timeout_arrives_later_once(paw, keeper, gate):
    def builder(request):
        asks = doing(call("chat_with_agent", to_agent="programmer", text="Slow question.", timeout=1))
        return "Got it." if "Slow answer." in request.prompt else asks(request)

    paw.model.scripts.update(
        builder=builder, programmer=lambda request: gate.wait(PATIENCE) and "Slow answer."
    )
    assert "not its answer" in paw.say("builder", "Ask.")
    gate.set()
    until(lambda: not keeper.dispatches(), PATIENCE)

    woken = paw.model.asked("builder")[-1]
    assert sum("Slow answer." in text for text in woken.told) == 1
    assert "Ask." in woken.transcript


def test_subagents_are_children_and_equal_ones_fold(paw, keeper, gate):
    def builder(request):
        if "Delegate." not in request.prompt:
            return gate.wait(PATIENCE) and "Counted."
        return "\n".join(request.results) or [
            call("spawn_subagent", task="Count the files.") for _ in range(2)
        ]

    paw.model.scripts["builder"] = builder
    folds = lambda: sum(event.HasField("folded") for event in keeper.events())  # noqa: E731
    before = folds()
    with ThreadPoolExecutor() as person:
        answer = person.submit(paw.say, "builder", "Delegate.")
        until(lambda: folds() > before, PATIENCE)
        [parent] = keeper.dispatches("builder")
        [child] = keeper.dispatches(parent=parent.receipt.dispatch)
        gate.set()

    assert (child.child, child.receipt.agent) == (True, "builder/subagent")
    assert answer.result().count("Counted.") == 2
    assert sum("Count the files." in turn.prompt for turn in paw.model.turns("builder")) == 1


def test_a_shell_command_passes_the_git_gate_and_the_model_never_sees_the_token(paw):
    repository = paw.home / ".qwenpaw" / "workspaces" / "programmer" / "repository"
    commit = scenes.gated_commit(paw, repository)
    shell = call("execute_shell_command", command=commit, cwd=str(repository), timeout=PATIENCE)
    paw.model.scripts["programmer"] = doing(shell)

    assert "root-commit" in paw.say("programmer", "Commit.")
    assert [arguments["command"] for arguments in paw.model.requests[-1].calls] == [commit]


def test_it_widens_nothing(paw, keeper):
    paw.say("programmer", "A person's chat.")
    private = keeper.sessions("programmer")[0].id
    keeper.policy("payments")
    paw.model.scripts["builder"] = doing(
        submit("Hi.", session_id=private), submit("Pay.", to_agent="payments")
    )

    answer = paw.say("builder", "Try.")
    outside = keeper.send("programmer", "From outside QwenPaw.", reply="inline")

    assert "not one of your sessions" in answer and "no running agent 'payments'" in answer
    assert outside.state == "failed" and "only from runs of QwenPaw's own agents" in outside.outcome.text
    assert len(paw.model.turns("programmer")) == 1


def test_a_queued_message_outlives_a_crash_and_nothing_runs_unguarded(tmp_path, gate):
    with Server(tmp_path / "turnkeeper") as own, QwenPaw(tmp_path / "user", AGENTS, own.default) as host:
        host.model.scripts["builder"] = doing(submit("First."), submit("Second."))
        host.model.scripts["programmer"] = lambda request: gate.wait(PATIENCE) and "Done."
        first, second = task_ids(host.say("builder", "Delegate."))
        until(lambda: host.model.asked("programmer"), PATIENCE)
        host.stop(signal.SIGKILL)
        gate.set()
        host.start()
        with own.default.connect_sync() as keeper:
            assert [keeper.wait(task).state for task in (first, second)] == ["failed", "completed"]

        own.stop()
        asked = len(host.model.requests)
        assert "Turnkeeper is unavailable" in host.say("programmer", "Work.")

        host.stop()
        record = host.home / ".qwenpaw" / "plugins" / "turnkeeper" / "turnkeeper.json"
        record.write_text(record.read_text().replace("__init__.py", "moved.py"))
        host.start()
        assert "plugin could not be loaded" in host.say("programmer", "Work.")
        assert len(host.model.requests) == asked
        own.start()
