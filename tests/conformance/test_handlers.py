"""A run from its grant to its end."""

import time

from tests.support.waiting import until
from turnkeeper.v1 import types_pb2 as pb

MIB = 1 << 20


def test_a_handler_serves_its_agent_however_the_name_is_spelt(driver, operator):
    operator.policy("Stra\u00dfe-Caf\u00e9")
    driver.serve(" STRASSE-CAFE\u0301 ")
    receipt = operator.send("Stra\u00dfe-Caf\u00e9", "x")
    driver.next_run().returns("served")
    assert operator.wait(receipt).outcome.text == "served"


def test_a_retry_gets_another_attempt_and_any_other_error_fails_the_dispatch(driver, operator):
    operator.policy("builder", backoff_seconds=0)
    driver.serve("builder")
    receipt = operator.send("builder", "x")
    driver.next_run().throws("not yet", retry=True)
    second = driver.next_run()
    assert (second.attempt, "This is attempt 2" in second.prompt) == (2, True)
    second.throws("no disk")

    outcome = operator.wait(receipt).outcome
    assert (outcome.state, "no disk" in outcome.text) == ("failed", True)
    assert len(driver.runs_started) == 2


def test_a_result_that_cannot_be_stored_fails_the_dispatch_and_says_why(driver, operator):
    driver.serve("builder")
    for result in {"body": "x" * (MIB + 1)}, {"unfit": True}:
        receipt = operator.send("builder", "x")
        driver.next_run().returns(**result)
        outcome = operator.wait(receipt).outcome
        assert (outcome.state, outcome.text[:28]) == ("failed", "The result cannot be stored.")


def test_an_outcome_that_a_run_asked_for_does_not_wake_it_again(driver, operator):
    driver.serve("lead", "builder")
    receipt = operator.send("lead", "x")
    lead = driver.next_run()
    lead.do("progress", text="asking " + "🙂" * 2000)
    assert operator.get_dispatch(receipt).run.progress == ("asking " + "🙂" * 2000)[:1000]
    asking = lead.begin("ask", agent="builder", body="Build")
    builder = driver.next_run()
    assert builder.prompt.startswith('[turnkeeper] Message from an agent, not from a person: sender="lead"')
    builder.returns("built")
    assert asking.result()["text"] == "built"
    lead.returns("done")

    assert operator.wait(receipt).outcome.text == "done"
    assert len(driver.runs_started) == 2


def test_a_wake_gets_all_joined_outcomes_even_those_too_large_for_one_answer(driver, operator):
    driver.serve("lead", "reviewer")
    receipt = operator.send("lead", "x")
    lead = driver.next_run()
    for file in "abcd":
        lead.do("spawn", agent="reviewer", body=file)
    lead.returns()
    for _ in "abcd":
        reviewer = driver.next_run()
        reviewer.returns(reviewer.prompt[-2] * MIB)

    woken = driver.next_run()
    assert (woken.dispatch, woken.wake) == (receipt.dispatch, 1)
    assert [(each["text"][0], len(each["text"])) for each in woken.outcomes] == [(f, MIB) for f in "abcd"]


def test_a_run_can_ask_to_be_woken_by_the_first_outcome(driver, operator):
    operator.policy("idle")
    driver.serve("lead", "reviewer")
    operator.send("lead", "x")
    lead = driver.next_run()
    lead.do("send", agent="idle", body="never")
    lead.do("send", agent="reviewer", body="soon")
    reviewer = driver.next_run()
    assert lead.do("complete", {"wakeOnFirst": True}) == "waiting"
    lead.returns("ignored")
    reviewer.returns("first")
    assert driver.next_run().outcomes == [{"state": "completed", "text": "first"}]


def test_a_cancel_interrupts_the_handler_and_is_confirmed(driver, operator):
    operator.policy("idle")
    driver.serve("builder")
    receipt = operator.send("builder", "x")
    run = driver.next_run()
    run.begin("ask", agent="idle", body="never answered")
    until(lambda: operator.get_dispatch(receipt).run.waits_for)

    assert receipt.dispatch in driver.do("cancel", {"wait": True}, dispatch=receipt.dispatch)
    run.await_stop()
    ended = operator.get_dispatch(receipt)
    assert (ended.receipt.state, ended.run.end) == (pb.DISPATCH_STATE_CANCELLED, pb.RUN_END_CONFIRMED)
    assert driver.adopt(run.token).fails("progress", text="x").kind == "STALE_TOKEN"


def test_a_steer_is_acknowledged_answered_or_queued_again(driver, operator):
    driver.serve("builder")
    host = operator.send("builder", "Build")
    run = driver.next_run()
    waiting = run.begin("nextSteer")
    read, answered, ignored = (operator.send("builder", body, if_busy="steer") for body in "abc")

    assert waiting.result() == {"dispatch": read.dispatch, "prompt": "a"}
    assert [run.do("nextSteer")["prompt"] for _ in "bc"] == ["b", "c"]
    run.do("acknowledge", dispatch=read.dispatch)
    run.do("answer", dispatch=answered.dispatch, body="its own result")
    assert run.do("steers") == [{"dispatch": ignored.dispatch, "prompt": "c"}]
    assert operator.wait(answered).outcome.text == "its own result"
    run.returns("built")

    assert operator.wait(host).outcome.text == "built"
    assert (operator.wait(read).path, operator.wait(read).state) == ("steered", "completed")
    assert driver.next_run().dispatch == ignored.dispatch


def test_stopping_a_worker_interrupts_its_handlers_and_hands_their_work_back(driver, operator):
    operator.policy("builder", backoff_seconds=0)
    driver.serve("builder", lease=3600)
    operator.send("builder", "x")
    first = driver.next_run()
    driver.do("stopServing")
    first.await_stop()
    assert not operator.agents("builder")[0].workers

    second = driver.serve("builder").next_run()
    assert (second.dispatch, second.attempt) == (first.dispatch, 2)


def test_an_enter_keeps_its_place_past_its_term_and_then_has_the_turn(driver, operator):
    with operator.enter("deployer"):
        assert driver.fails("enter", {"ifBusy": "refuse"}, agent="deployer").kind == "BUSY"
        entering = driver.begin("enter", {"session": "other", "key": "v2"}, agent="deployer", lease=1.5)
        until(lambda: len(operator.dispatches()) == 2)
        time.sleep(1.7)
        assert driver.runs_started == []
    run = driver.next_run()
    assert driver.fails("enter", {"key": "v2"}, agent="deployer").kind == "NotEntered"
    run.returns("deployed")

    entering.result()
    assert operator.wait(run.dispatch).outcome.text == "deployed"


def test_an_entered_run_fails_with_its_block_and_is_stopped_by_a_cancel(driver, operator):
    entering = driver.begin("enter", agent="deployer")
    run = driver.next_run()
    run.throws("no cluster")
    assert "no cluster" in entering.failure().message
    assert operator.wait(run.dispatch).state == "failed"

    entering = driver.begin("enter", agent="deployer")
    run = driver.next_run()
    assert [stop.end for stop in operator.cancel(run.dispatch, wait=True).stops] == [pb.RUN_END_CONFIRMED]
    run.await_stop()
    assert entering.failure().kind == "Stopped"


def test_a_hold_that_was_passed_on_comes_back_under_a_new_fence(driver, operator):
    driver.serve("lead", "builder")
    holding = {"targets": ["git:/repo"]}
    operator.send("lead", "x", **holding)
    lead = driver.next_run()
    fences = [lead.do("look", target="git:/repo")["fence"]]
    for op in "ask", "enter":
        call = lead.begin(op, holding, agent="builder", body=op)
        builder = driver.next_run()
        fences.append(builder.do("look", target="git:/repo")["fence"])
        builder.returns()
        call.result()
        fences.append(lead.do("look", target="git:/repo")["fence"])

    assert fences == sorted(set(fences))
    assert fences[0] > 0
