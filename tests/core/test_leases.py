"""Leases and attempts: dead workers, outages and poison."""

from tests.core.transcript import refused, text, word


def test_a_worker_that_renews_keeps_its_run_and_renewals_are_not_logged(core):
    core.worker("builder")
    core.send("builder", "A")
    core.log()
    core.pass_time(100)
    assert (core.log(), core.state("A")) == ([], "running")


def test_a_broken_connection_alone_ends_nothing(core):
    worker = core.worker("builder")
    run = core.start("builder", "A")
    worker.freeze()
    core.pass_time(29)
    worker.thaw()
    assert run.check().run == run.id


def test_a_lost_run_frees_its_target_after_the_lease_and_is_tried_again(core):
    dead = core.worker("builder")
    first = core.start("builder", "A", targets=["repo"])
    dead.freeze()
    core.worker("builder")
    core.log()
    core.pass_time(31)
    assert core.log() == ["run_ended: A (lost)", "target_released: A", "run_started: A", "target_taken: A"]
    second = core.run("A")
    assert (second.attempt, second.holds[0].fence > first.holds[0].fence) == (2, True)


def test_a_step_of_the_wall_clock_ends_no_lease(core):
    worker = core.worker("builder")
    run = core.start("builder", "A")
    worker.freeze()
    core.step_wall_clock(3_600)
    assert run.check().run == run.id


def test_a_dispatch_has_three_attempts_with_a_backoff_that_doubles(core):
    core.worker("builder")
    core.send("builder", "A")
    for pause in (1, 2):
        core.run("A").fail(retry=True)
        core.pass_time(pause - 0.5)
        assert core.why("A") == ["backoff"]
        core.pass_time(0.5)
    core.run("A").fail("still broken", retry=True)
    assert (core.state("A"), text(core.outcome("A")), len(core.runs("A"))) == ("failed", "still broken", 3)


def test_a_handlers_error_fails_the_dispatch_and_the_inbox_moves_on(core):
    core.worker("builder")
    core.send("builder", "A")
    core.send("builder", "B")
    core.run("A").fail()
    assert core.states("A", "B") == ["failed", "running"]


def test_a_later_attempt_is_handed_what_earlier_ones_sent_spawned_and_did(core):
    dead = core.worker("lead")
    core.worker("builder")
    first = core.start("lead", "plan")
    first.spawn("builder", "child")
    first.effect("tag", output="v1")
    dead.release()
    core.worker("lead")
    core.pass_time(1)
    history = core.run("plan").history
    assert core.names(call.dispatch for call in history.calls) == ["child"]
    assert [(effect.key, effect.output.data) for effect in history.effects] == [("tag", b"v1")]
    assert core.state("child") == "running"


def test_a_lost_grant_is_offered_again_and_uses_no_attempt(core):
    worker = core.worker("builder")
    worker.loses_answers = True
    core.send("builder", "A")
    worker.loses_answers = False
    worker.renew()
    assert [run.attempt for run in core.runs("A")] == [1]


def test_a_release_gives_back_at_no_cost_what_the_worker_never_received(core):
    worker = core.worker("builder", attempts=1)
    worker.loses_answers = True
    core.send("builder", "A")
    worker.release()
    core.worker("builder", attempts=1)
    assert core.state("A") == "running"


def test_a_worker_with_no_open_poll_is_granted_nothing(core):
    core.worker("builder").freeze()
    core.send("builder", "A")
    assert core.why("A") == ["workers_busy"]


def test_a_retried_complete_changes_nothing_and_is_not_late(core):
    core.worker("builder")
    completed = core.start("builder", "A").complete("built")
    core.log()
    assert (completed.retry().answer, core.log()) == (completed.answer, [])


def test_a_new_writer_gives_every_live_lease_a_full_term(core):
    worker = core.worker("builder")
    run = core.start("builder", "A")
    worker.freeze()
    core.pass_time(25)
    core.restart()
    core.pass_time(29)
    assert run.check().run == run.id


def test_a_lease_keeps_its_term_when_the_policy_changes(core):
    worker = core.worker("builder")
    core.send("builder", "A")
    core.policy("builder", lease_seconds=300)
    core.restart()
    assert worker.renew().term_seconds == 30


def test_a_server_outage_costs_no_attempt(core):
    core.policy("builder", attempts=2)
    for _ in range(3):
        worker = core.worker("builder")
        core.send("builder", "A", request_id="once")
        worker.freeze()
        core.restart()
        core.pass_time(30)
    assert core.log("run_ended") == ["run_ended: A (outage)"] * 3
    assert core.state("A") == "pending"


def test_after_an_outage_a_started_run_that_is_allowed_only_one_attempt_fails(core):
    worker = core.worker("builder", attempts=1)
    core.send("builder", "A")
    worker.freeze()
    core.restart()
    core.pass_time(30)
    assert core.state("A") == "failed"
    assert "server was away" in core.outcome("A").reason


def test_a_poison_message_fails_without_using_up_its_neighbours_attempts(core):
    core.policy("builder", max_live=3, backoff_seconds=0)
    asked = {name: core.ask("builder", name, fork=True) for name in ("before", "poison", "after")}
    for _ in range(6):
        worker = core.worker("builder")
        for run in core.grants:
            if run.id in worker.runs and "poison" not in core.names(worker.runs):
                run.complete()
        worker.release()
    states = {name: word(call.outcome, "state") for name, call in asked.items()}
    assert states == {"before": "completed", "poison": "failed", "after": "completed"}


def test_a_thawed_worker_is_told_to_stop_and_its_result_is_only_evidence(core):
    frozen = core.worker("builder")
    first = core.start("builder", "A")
    frozen.freeze()
    core.worker("builder")
    core.pass_time(31)
    frozen.thaw()
    assert first.stop
    with refused("stale_token"):
        first.check()
    assert first.complete("stale").late
    core.run("A").complete("fresh")
    assert text(core.outcome("A")) == "fresh"


def test_a_lease_lasts_one_term_from_its_last_renewal(core):
    worker = core.worker("builder")
    core.send("builder", "A")
    core.pass_time(10)
    worker.freeze()
    core.pass_time(29)
    assert core.state("A") == "running"
    core.pass_time(1)
    assert core.state("A") == "pending"
