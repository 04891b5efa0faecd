"""Every answer of BeginEffect, and what the client does about it."""

import pytest

from tests.support.waiting import until

REPO = {"target": "git:/repo"}


@pytest.fixture
def run(driver, operator):
    operator.policy("builder", backoff_seconds=0)
    driver.serve("builder")
    operator.send("builder", "x")
    return driver.next_run()


def states(operator, run):
    return [effect.state for effect in operator.effects(run.dispatch)]


def test_proceed_acts_with_the_fence_and_done_returns_the_stored_output(run, driver, operator):
    first = run.do("effect", REPO | {"digest": "v1"}, key="tag", body="tagged")
    assert (first["called"], first["text"]) == (True, "tagged")
    [hold] = operator.get_dispatch(run.dispatch).run.holds
    assert first["fence"] == hold.fence == run.do("look", **REPO)["fence"]
    run.throws("crashed", retry=True)

    second = driver.next_run()
    assert second.do("effect", REPO | {"digest": "v1"}, key="tag", body="again") == {
        "called": False,
        "text": "tagged",
    }
    assert second.fails("effect", REPO | {"digest": "v2"}, key="tag").kind == "EFFECT_MISMATCH"
    assert 'Earlier effect: key="tag" target="git:/repo" state="succeeded"\n> tagged' in second.prompt


def test_in_flight_waits_for_the_call_that_is_doing_it(run, driver):
    gate = driver.adopt(run.token)
    begun = gate.do("beginEffect", key="tag")
    assert [begun["verdict"], run.do("beginEffect", key="tag")["verdict"]] == ["proceed", "in_flight"]
    waiting = run.begin("effect", key="tag", body="second")
    for _ in range(5):
        gate.do("progress", text="tagging")
    assert not waiting.answered()

    assert gate.do("finishEffect", effect=begun["id"], state="succeeded", body="first") == "succeeded"
    assert waiting.result() == {"called": False, "text": "first"}


def test_unknown_is_not_run_again_until_someone_resolves_it(run, operator):
    assert "it broke" in run.fails("effect", key="pay", throw="Error").message
    assert run.fails("effect", key="pay", body="paid twice").kind == "EffectUnknown"
    assert states(operator, run) == ["unknown"]

    run.do("resolve", effect="pay", state="succeeded", body="paid")
    assert run.do("effect", key="pay", body="paid twice") == {"called": False, "text": "paid"}


def test_an_effect_that_surely_failed_or_is_idempotent_is_begun_again(run):
    run.fails("effect", key="mail", throw="NotDone")
    assert run.do("effect", key="mail", body="sent")["called"]

    run.fails("effect", {"idempotent": True}, key="put", throw="Error")
    again = run.do("effect", {"idempotent": True}, key="put", body="stored")
    assert again["called"]
    assert again["idempotencyKey"]


def test_an_output_that_cannot_be_stored_does_not_undo_the_success(run, operator):
    for _ in range(2):
        assert run.fails("effect", key="dump", body="x" * ((1 << 20) + 1)).kind == "BodyMissing"
    assert states(operator, run) == ["succeeded"]


def test_a_key_in_the_targets_scope_is_shared_between_agents(run, operator):
    with operator.enter("other") as other:
        other.effect("release", lambda: "theirs", scope="target", **REPO)
    assert run.do("effect", REPO | {"scope": "target"}, key="release") == {"called": False, "text": "theirs"}


def test_a_held_target_is_refused_with_its_holder_and_the_run_gets_a_notice(run, operator):
    with operator.enter("other", targets=["git:/repo"]) as holder:
        refusal = run.fails("effect", REPO, key="tag")
        assert (refusal.kind, refusal.ids["holder"]) == ("TARGET_HELD", holder.id)
        until(lambda: "[turnkeeper] Notice\n> " in run.do("look", **REPO)["prompt"])
    assert run.fails("check", **REPO).kind == "TARGET_NOT_HELD"
    assert run.do("check", {"take": True}, **REPO) == run.id
    assert run.do("look", **REPO)["notices"] == 1
    run.do("note", {"labels": {"commit": "abc"}}, what="git.commit")
    assert operator.events(topic="label:commit=abc")


def test_a_stale_run_begins_nothing_but_still_reports(run, driver, operator):
    begun = run.do("beginEffect", key="tag")
    operator.cancel(run.dispatch, wait=True)
    stale = driver.adopt(run.token)

    assert stale.fails("effect", key="push").kind == "STALE_TOKEN"
    assert stale.do("finishEffect", effect=begun["id"], state="succeeded") == "succeeded"
