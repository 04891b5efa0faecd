import pytest

from tests.core.transcript import refused, word


@pytest.fixture
def run(core):
    core.worker("payer", "auditor", backoff_seconds=0)
    return core.start("payer", "A")


def next_attempt(core):
    core.run("A").fail(retry=True)
    return core.run("A")


def test_begin_logs_the_intent_and_takes_the_target_for_the_rest_of_the_run(core, run):
    core.log()
    begun = run.effect("pay", "bank")
    assert core.log() == ["target_taken: A", "effect_begun: A", "effect_ended: A (succeeded)"]
    assert list(run.check().holds) == [begun.hold]


def test_an_effect_that_succeeded_is_done_with_its_stored_result_across_attempts(core, run):
    run.effect("pay", output="receipt 7")
    again = next_attempt(core).begin("pay")
    assert (word(again.answer, "verdict"), again.output.data) == ("done", b"receipt 7")


def test_an_open_effect_is_in_flight_to_another_call_and_proceeds_only_for_a_retry(core, run):
    begun = run.begin("pay")
    assert (run.verdict("pay"), begun.retry().answer) == ("in_flight", begun.answer)
    run.finish(begun)
    assert word(begun.retry().answer, "verdict") == "done"


@pytest.mark.parametrize("state", ["failed", "unknown"])
def test_a_replayed_begin_is_no_new_grant_once_its_effect_has_ended(core, run, state):
    begun = run.effect("pay", state=state, idempotent=True)
    if state == "failed":
        with refused("request_reused"):
            begun.retry()
    else:
        assert word(begun.retry().answer, "verdict") == "unknown"


@pytest.mark.parametrize("other", [{"digest": b"20 euros"}, {"digest": b"10 euros", "target": "bank"}])
def test_the_same_key_with_another_digest_or_target_is_refused(core, run, other):
    run.effect("pay", digest=b"10 euros")
    with refused("effect_mismatch"):
        run.begin("pay", **other)


def test_an_effect_that_its_run_left_open_is_unknown_and_not_run_again(core, run):
    run.begin("pay")
    assert next_attempt(core).verdict("pay") == "unknown"


def test_a_failed_effect_may_be_begun_again_with_the_same_idempotency_key(core, run):
    first = run.effect("pay", state="failed")
    second = run.begin("pay")
    assert (second.attempt, second.idempotency_key) == (2, first.idempotency_key)
    assert word(run.finish(first).answer, "state") == "intended"


def test_an_unknown_effect_may_be_begun_again_if_it_is_idempotent(core, run):
    run.effect("pay", state="unknown")
    assert (run.verdict("pay"), run.verdict("pay", idempotent=True)) == ("unknown", "proceed")


@pytest.mark.parametrize("who", ["its own run", "a later run", "an operator"])
@pytest.mark.parametrize(("state", "verdict"), [("succeeded", "done"), ("failed", "proceed")])
def test_an_unknown_effect_is_resolved_by(core, run, who, state, verdict):
    begun = run.begin("pay")
    later = next_attempt(core)
    if who == "its own run":
        run.finish(begun, state)
    else:
        (later if who == "a later run" else core).resolve(begun.effect, state)
    assert later.verdict("pay") == verdict


def test_only_an_unknown_effect_can_be_resolved_and_not_by_a_strangers_run(core, run):
    done, doubtful = run.effect("pay"), run.effect("mail", state="unknown")
    with refused("wrong_state"):
        core.resolve(done.effect, "failed")
    with refused("not_found"):
        core.start("auditor", "B").resolve(doubtful.effect, "failed")


def test_a_key_belongs_to_its_dispatch(core, run):
    run.effect("pay")
    assert core.start("auditor", "B").verdict("pay") == "proceed"


def test_with_target_scope_a_key_belongs_to_the_target_across_agents(core, run):
    run.effect("order", "erp", target_scope=True)
    run.complete()
    other = core.start("auditor", "B")
    assert other.verdict("order", "erp", target_scope=True) == "done"
    assert other.verdict("order", "shop", target_scope=True) == "proceed"


def test_a_target_stays_closed_behind_an_open_effect_until_its_timeout_also_over_a_restart(core, run):
    run.begin("pay", "bank")
    run.fail()
    core.send("auditor", "B", targets=["bank"])
    core.pass_time(30)
    core.restart()
    core.pass_time(29)
    assert core.why("B") == ["target"]
    core.pass_time(1)
    assert core.state("B") == "running"


def test_a_closed_target_opens_when_the_effect_is_reported(core, run):
    begun = run.begin("pay", "bank")
    run.fail()
    core.send("auditor", "B", targets=["bank"])
    run.finish(begun)
    assert core.state("B") == "running"


def test_a_target_stays_closed_when_a_complete_reports_only_some_of_its_effects(core, run):
    reported, _ = run.begin("pay", "bank"), run.begin("refund", "bank")
    core.send("auditor", "B", targets=["bank"])
    run.complete(effects=[{"effect": reported.effect, "state": "EFFECT_STATE_SUCCEEDED"}])
    assert core.why("B") == ["target"]
