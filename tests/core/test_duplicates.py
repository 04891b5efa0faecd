"""The three rules that fold a duplicate into the first call: request id, content and work key."""

import pytest

from tests.core.transcript import refused, text, word
from tests.support.memory import OPERATOR
from turnkeeper.v1 import types_pb2 as pb

DAY = 86_400


@pytest.fixture
def lead(core):
    core.worker("lead", "builder", "tester", "slack", max_live=3)
    return core.start("lead", "plan")


def fold(call):
    return word(call.receipt, "fold")


def test_a_retry_returns_the_first_calls_ids_names_the_rule_and_is_logged(core, lead):
    first = core.send("builder", "A")
    core.log()
    core.restart()
    retry = first.retry()
    assert (retry.dispatch, retry.session, fold(retry)) == (first.dispatch, first.session, "request_id")
    assert core.log() == ["folded: A (request_id)"]


def test_another_payload_under_a_request_id_is_an_error(core, lead):
    core.send("builder", "A", request_id="once")
    with refused("request_reused"):
        core.send("builder", "B", request_id="once")


def test_nobody_meets_anothers_request_ids(core, lead):
    calls = [core.send("builder", "A", request_id="1"), lead.send("builder", "A", request_id="1")]
    calls.append(core.send("builder", "A", request_id="1", key_of=OPERATOR))
    assert len({call.dispatch for call in calls}) == 3


def test_a_request_id_is_remembered_until_a_day_after_its_work_ended(core, lead):
    first = core.send("builder", "A")
    core.step_wall_clock(3 * DAY)
    assert first.retry().dispatch == first.dispatch
    core.run("A").complete()
    core.step_wall_clock(DAY)
    assert first.retry().dispatch == first.dispatch
    core.step_wall_clock(1)
    assert first.retry().dispatch != first.dispatch


def test_an_equal_spawn_joins_the_first_while_that_is_unfinished_and_runs_again_afterwards(core, lead):
    first, second = core.spawn("builder", "A"), core.spawn("builder", "A")
    assert (second.dispatch, fold(second)) == (first.dispatch, "content")
    core.run("A").complete()
    assert core.spawn("builder", "A").dispatch != first.dispatch


def test_equal_spawns_by_different_senders_stay_apart(core, lead):
    spawns = [core.spawn("builder", "A"), core.spawn("builder", "A", sender="qa"), lead.spawn("builder", "A")]
    assert len({spawn.dispatch for spawn in spawns}) == 3


def test_a_person_who_sends_continue_twice_is_heard_twice(core, lead):
    assert core.send("builder", "continue").dispatch != core.send("builder", "continue").dispatch


def test_allow_duplicate_opts_out(core, lead):
    assert lead.send("builder", "A").dispatch != lead.send("builder", "A", allow_duplicate=True).dispatch


# For each field of Work, a value other than that of the call below. A new field fails until it has one.
OTHER_VALUES = {
    "agent": "tester",
    "body": pb.Body(data=b"B"),
    "session": "aside",
    "fork": True,
    "key": "batch-C",
    "key_ttl_seconds": 0,
    "targets": ["repo"],
    "expect": ["repo"],
    "labels": {"team": "red"},
    "after": "plan",
    "if_busy": "steer",
    "reply": "none",
    "steer_reply": True,
    "max_exchanges": 1,
    "announce_to": "slack",
    "source_channel": "chat",
    "source_tool": "send",
}


@pytest.mark.parametrize("field", pb.Work.DESCRIPTOR.fields_by_name)
def test_calls_that_differ_in_any_one_field_of_work_stay_apart(core, lead, field):
    usual = {"agent": "builder", "body": "A", "reply": "inbox"}
    other = usual | {field: OTHER_VALUES[field]}
    first, second = lead.send(**usual), lead.send(**other)
    assert first.dispatch != second.dispatch
    assert (lead.send(**usual).dispatch, lead.send(**other).dispatch) == (first.dispatch, second.dispatch)


def test_a_content_type_is_a_difference(core, lead):
    as_json = pb.Body(data=b"1", content_type="application/json")
    assert lead.send("builder", "1").dispatch != lead.send("builder", as_json).dispatch


def test_the_order_of_a_set_is_no_difference_nor_is_empty_against_absent(core, lead):
    first = lead.spawn("builder", "A", targets=["x", "y"], labels={"a": "1", "b": "2"})
    second = lead.spawn(
        "builder", "A", targets=["y", "x", "y"], labels={"b": "2", "a": "1"}, expect=[], key=""
    )
    assert second.dispatch == first.dispatch


def test_a_later_attempt_is_handed_each_earlier_finished_call_once_in_order(core, lead):
    for result in ("first", "second"):
        lead.send("builder", "roll")
        core.run("roll").complete(result)
    lead.fail(retry=True)
    core.pass_time(1)
    again = core.run("plan")
    assert [text(again.send("builder", "roll").outcome) for _ in range(2)] == ["first", "second"]
    assert fold(again.send("builder", "roll")) == "unspecified"


def test_a_wake_is_handed_a_completed_call_and_tries_a_failed_one_again(core, lead):
    lead.spawn("builder", "good")
    lead.spawn("builder", "bad")
    lead.complete()
    core.run("good").complete()
    core.run("bad").fail()
    woken = core.run("plan")
    assert [fold(woken.spawn("builder", name)) for name in ("good", "bad")] == ["content", "unspecified"]


def test_a_key_joins_unfinished_work_whoever_sends_it_and_however_it_is_worded(core, lead):
    first = core.send("builder", "Build batch C", key="batch-C")
    asked = lead.ask("builder", "Please do C", key="batch-C")
    core.run("Build batch C").complete("built")
    assert (asked.dispatch, fold(asked), text(asked.outcome)) == (first.dispatch, "key", "built")


def test_a_key_belongs_to_its_agent(core, lead):
    assert core.send("builder", "A", key="k").dispatch != core.send("tester", "A", key="k").dispatch


def test_joining_finished_work_returns_its_outcome_and_wakes_nobody(core, lead):
    core.start("builder", "A", key="k").complete("built")
    assert text(lead.send("builder", "A", key="k").outcome) == "built"
    assert word(lead.complete().answer, "state") == "completed"


def test_other_words_under_a_completed_key_are_refused_with_the_outcome_unless_they_say_again(core, lead):
    core.start("builder", "A", key="k").complete("built")
    with refused("key_used") as refusal:
        core.send("builder", "B", key="k")
    assert text(refusal.outcome) == "built"
    assert core.start("builder", "B", key="k", again=True)


def test_a_key_is_free_a_day_after_its_work_completed(core, lead):
    core.start("builder", "A", key="k").complete()
    core.step_wall_clock(DAY - 1)
    assert fold(core.send("builder", "A", key="k")) == "key"
    core.step_wall_clock(1)
    assert core.start("builder", "B", key="k")


def test_a_key_with_no_ttl_suits_a_timer(core, lead):
    ticks = [core.send("builder", "tick", key="timer", key_ttl_seconds=0).dispatch for _ in range(3)]
    core.run("tick").complete()
    assert len(set(ticks)) == 1
    assert core.send("builder", "tick", key="timer", key_ttl_seconds=0).dispatch not in ticks


def test_a_key_is_free_after_any_other_outcome_once_its_children_have_finished(core, lead):
    first = core.start("builder", "A", key="k")
    first.spawn("tester", "child", reply="none")
    first.fail()
    assert fold(core.send("builder", "B", key="k")) == "key"
    core.run("child").complete()
    assert core.start("builder", "B", key="k")
