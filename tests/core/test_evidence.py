import pytest

from tests.core.transcript import text


@pytest.fixture(autouse=True)
def _workers(core):
    core.worker("support", "investigator")


def test_an_outcome_carries_its_duration_effects_children_and_progress(core):
    run = core.start("support", "ticket")
    run.effect("comment", "jira")
    run.spawn("investigator", "look", reply="none")
    run.progress("reading")
    run.progress("writing")
    core.pass_time(3)
    run.complete()
    outcome = core.outcome("ticket")
    assert (outcome.duration_seconds, outcome.progress_count) == (3, 2)
    assert ([effect.key for effect in outcome.effects], core.names(outcome.children)) == (
        ["comment"],
        ["look"],
    )


def test_a_run_that_only_narrates_is_stalled(core):
    core.start("support", "ticket", expect=["jira"]).complete("I will now comment")
    assert (core.state("ticket"), text(core.outcome("ticket"))) == ("stalled", "I will now comment")
    assert "jira" in core.outcome("ticket").reason


@pytest.mark.parametrize(
    ("target", "state"), [("jira", "failed"), ("jira", "unknown"), ("wiki", "succeeded")]
)
def test_only_an_effect_that_succeeded_on_that_target_meets_an_expectation(core, target, state):
    run = core.start("support", "ticket", expect=["jira"])
    run.effect("comment", target, state)
    run.complete()
    assert core.state("ticket") == "stalled"


def test_an_effect_of_an_earlier_attempt_meets_it(core):
    run = core.start("support", "ticket", expect=["jira"])
    run.effect("comment", "jira")
    run.fail(retry=True)
    core.pass_time(1)
    core.run("ticket").complete()
    assert core.state("ticket") == "completed"


def test_an_effect_of_a_descendant_meets_it(core):
    run = core.start("support", "ticket", expect=["jira"])
    run.spawn("investigator", "look")
    run.complete()
    core.run("look").effect("comment", "jira")
    core.run("look").complete()
    core.run("ticket").complete()
    assert core.state("ticket") == "completed"


def test_progress_is_shown_live_and_not_logged(core):
    run = core.start("support", "ticket")
    core.log()
    run.progress("reading")
    assert (core.get("ticket").run.progress, core.log()) == ("reading", [])


def test_silence_flags_a_run_and_does_not_end_it(core):
    run = core.start("support", "ticket")
    core.step_wall_clock(899)
    assert not core.get("ticket").run.silent
    core.step_wall_clock(1)
    assert core.get("ticket").run.silent
    run.progress("still here")
    assert not core.get("ticket").run.silent


def test_time_spent_in_a_wait_is_no_silence(core):
    core.start("support", "ticket").ask("investigator", "look")
    core.step_wall_clock(1_000)
    assert not core.get("ticket").run.silent
    core.run("look").complete()
    assert not core.get("ticket").run.silent


def test_only_an_explicit_run_timeout_ends_a_run(core):
    core.policy("support", run_timeout_seconds=20)
    run = core.start("support", "ticket")
    core.pass_time(10)
    core.restart()
    core.pass_time(9)
    assert core.state("ticket") == "running"
    core.pass_time(1)
    assert core.state("ticket") == "failed"
    assert "run_timeout" in run.stop.reason
