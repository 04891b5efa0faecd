"""The four ways by which an outcome returns: inline, join, inbox and none."""

import pytest

from tests.core.transcript import refused, text, texts, word


@pytest.fixture
def planner(core):
    core.worker("planner")
    core.worker("researcher", max_live=3)
    return core.start("planner", "plan")


def test_an_inline_outcome_is_returned_to_the_caller_and_never_echoed(core, planner):
    asked = planner.ask("researcher", "question")
    core.run("question").complete("answer")
    assert text(asked.outcome) == "answer"
    planner.complete(acknowledged=["question"])
    assert (core.state("plan"), core.started()) == ("completed", ["plan", "question"])


def test_an_inline_outcome_that_is_not_acknowledged_turns_into_a_join(core, planner):
    planner.ask("researcher", "question")
    core.run("question").complete("answer")
    planner.complete()
    assert texts(core.run("plan").outcomes) == ["answer"]


def test_an_inline_call_whose_caller_goes_turns_into_a_join(core, planner):
    planner.ask("researcher", "question").interrupt()
    assert word(planner.complete().answer, "state") == "waiting"
    core.run("question").complete("answer")
    assert texts(core.run("plan").outcomes) == ["answer"]


def test_failure_and_cancellation_travel_like_success(core, planner):
    failing, cancelled = planner.ask("researcher", "A"), planner.ask("researcher", "B")
    core.run("A").fail("no source")
    core.cancel("B")
    assert (word(failing.outcome, "state"), text(failing.outcome)) == ("failed", "no source")
    assert word(cancelled.outcome, "state") == "cancelled"


def test_a_dispatch_with_joined_work_is_waiting_and_frees_its_slot(core, planner):
    planner.spawn("researcher", "A")
    planner.complete("I have delegated it")
    assert (core.state("plan"), core.why("plan")) == ("waiting", ["join"])
    assert core.start("planner", "other", fork=True)


def test_a_join_wakes_once_with_all_outcomes_in_the_order_of_the_calls(core, planner):
    for name in "ABC":
        planner.spawn("researcher", name)
    planner.complete("started")
    for name in "CAB":
        core.run(name).complete(name.lower())
    first, woken = core.runs("plan")
    assert (woken.wake, woken.message, texts(woken.outcomes)) == (1, first.message, ["a", "b", "c"])
    woken.complete("summary")
    assert text(core.outcome("plan")) == "summary"


def test_an_outcome_that_arrives_before_the_run_ends_still_wakes_it(core, planner):
    planner.spawn("researcher", "A")
    core.run("A").complete("a")
    planner.complete()
    assert texts(core.run("plan").outcomes) == ["a"]


def test_a_join_wakes_at_the_first_outcome_on_request_and_hands_each_over_once(core, planner):
    planner.spawn("researcher", "A")
    planner.spawn("researcher", "B")
    planner.complete(wake_on_first=True)
    for name in "BA":
        core.run(name).complete(name.lower())
        core.run("plan").complete()
    assert [texts(run.outcomes) for run in core.runs("plan")] == [[], ["b"], ["a"]]


def test_a_wake_that_is_tried_again_gets_its_outcomes_again(core, planner):
    planner.spawn("researcher", "A")
    planner.complete()
    core.run("A").complete("a")
    core.run("plan").fail(retry=True)
    core.pass_time(1)
    assert [(run.wake, run.attempt, texts(run.outcomes)) for run in core.runs("plan")[1:]] == [
        (1, 1, ["a"]),
        (1, 2, ["a"]),
    ]


def test_a_joined_outcome_that_a_wait_returned_wakes_nobody(core, planner):
    planner.spawn("researcher", "A")
    wait = planner.wait("A")
    core.run("A").complete("a")
    assert text(wait.outcome) == "a"
    assert word(planner.complete(acknowledged=["A"]).answer, "state") == "completed"


def test_an_inbox_outcome_is_a_new_message_to_the_very_session_that_called(core, planner):
    planner.send("researcher", "question", reply="inbox")
    assert word(planner.complete().answer, "state") == "completed"
    core.run("question").complete("answer")
    reply = core.run("reply to question")
    assert (reply.session, text(reply.message)) == (planner.session, "answer")
    assert word(reply.message, "outcome_state") == "completed"


@pytest.mark.parametrize("exchanges", [0, 1, 3])
def test_the_outcome_of_a_reply_goes_nowhere_unless_more_exchanges_were_allowed(core, planner, exchanges):
    planner.send("researcher", "question", reply="inbox", max_exchanges=exchanges)
    for run in core.grants:
        run.complete("thanks")
    assert [run.agent for run in core.grants] == (["planner", "researcher"] * 3)[: 3 + exchanges]


def test_an_inbox_outcome_is_steered_if_the_call_asked_for_that(core, planner):
    planner.send("researcher", "question", reply="inbox", steer_reply=True)
    core.run("question").complete("answer")
    assert texts(planner.steers) == ["answer"]


def test_an_inbox_outcome_that_the_run_waits_for_is_not_also_a_message(core, planner):
    planner.send("researcher", "question", reply="inbox")
    planner.wait("question")
    core.run("question").complete("answer")
    planner.complete(acknowledged=["question"])
    assert core.started() == ["plan", "question"]


def test_a_late_reply_never_enters_the_fresh_session(core, planner):
    planner.send("researcher", "question", reply="inbox")
    planner.complete()
    core.close(planner.session)
    fresh = core.start("planner", "fresh")
    core.run("question").complete("late")
    fresh.complete()
    assert core.started() == ["plan", "question", "fresh"]
    assert text(core.wait("question").outcome) == "late"


def test_with_none_the_outcome_is_only_kept_for_wait(core, planner):
    planner.send("researcher", "question", reply="none")
    planner.complete()
    core.run("question").complete("answer")
    assert (core.started(), text(core.wait("question").outcome)) == (["plan", "question"], "answer")


@pytest.mark.parametrize("reply", ["join", "inbox"])
def test_join_and_inbox_need_a_run_to_return_to(core, planner, reply):
    with refused("invalid"):
        core.send("researcher", "question", reply=reply)
