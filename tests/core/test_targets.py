"""Fences, collisions, the passing of holds, and who may hold what."""

import pytest

from tests.core.transcript import refused


@pytest.fixture(autouse=True)
def _workers(core):
    core.worker("a", "b", "c", "lead", max_live=2)


def test_each_taking_has_a_larger_fence_even_when_the_clock_steps_back(core):
    fences = []
    for name in "ABC":
        run = core.start("a", name, targets=["repo"])
        fences.append(run.holds[0].fence)
        run.complete()
        core.step_wall_clock(-3_600)
        core.restart()
    assert core.writer.now < fences[0] < fences[1] < fences[2] < 2**53


def test_taking_a_target_names_the_last_other_run_that_touched_it(core):
    first = core.start("a", "A", targets=["repo"])
    first.complete()
    (hold,) = core.start("b", "B").check("repo", take=True).holds
    assert (hold.previous_run, hold.previous_agent) == (first.id, "a")


def test_check_refuses_a_target_that_the_run_does_not_hold(core):
    with refused("target_not_held"):
        core.start("a", "A").check("repo")


def test_a_collision_is_refused_with_the_holder_and_both_runs_and_their_parents_are_told(core):
    parents = [core.start("lead", name, fork=True) for name in ("P", "Q")]
    parents[0].spawn("a", "holder")
    parents[1].spawn("b", "comer")
    parents[1].complete()
    holder, comer = core.run("holder"), core.run("comer")
    holder.effect("comment", "jira")
    with refused("target_held") as refusal:
        comer.begin("comment", "jira")
    assert refusal.ids["holder"] == holder.id
    assert [len(run.notices) for run in (holder, comer, parents[0])] == [1, 1, 1]
    assert core.state("Q") == "waiting"
    comer.complete()
    assert core.run("Q").notices == holder.notices


def test_a_hold_passes_to_work_that_its_run_waits_for_and_is_back_under_a_new_fence(core):
    a = core.start("a", "A", targets=["repo"])
    core.send("c", "other", targets=["repo"])
    asked = a.ask("b", "B", targets=["repo"])
    b = core.run("B")
    with refused("target_held"):
        a.check("repo")
    b.complete()
    assert a.holds[0].fence < b.holds[0].fence < asked.holds[0].fence
    assert core.why("other") == ["target"]


def test_a_hold_passes_down_a_chain_of_waits_and_back_up(core):
    a = core.start("a", "A", targets=["repo"])
    asked = a.ask("b", "B")
    core.run("B").spawn("c", "C", targets=["repo"])
    core.run("B").complete()
    core.run("C").complete()
    core.run("B").effect("commit", "repo")
    core.run("B").complete()
    assert [hold.target for hold in asked.holds] == ["repo"]


def test_a_hold_does_not_pass_while_an_effect_is_open_there(core):
    a = core.start("a", "A")
    begun = a.begin("commit", "repo")
    a.ask("b", "B", targets=["repo"])
    assert core.why("B") == ["target"]
    a.finish(begun)
    assert core.state("B") == "running"


def test_a_hold_does_not_pass_to_work_that_is_only_joined_or_waited_on_for_a_receipt(core):
    a = core.start("a", "A", targets=["repo"])
    a.send("b", "B", targets=["repo"])
    with refused("deadlock"):
        a.wait("B", "delivered")
    assert core.why("B") == ["target"]


def test_a_wait_that_times_out_returns_only_with_its_hold_back(core):
    asked = core.start("a", "A", targets=["repo"]).ask("b", "B", targets=["repo"], timeout_seconds=1)
    core.pass_time(5)
    assert asked.is_open
    core.run("B").fail(retry=True)
    assert ([hold.target for hold in asked.holds], asked.receipt.HasField("outcome")) == (["repo"], False)


def test_a_wait_for_cancelled_work_returns_only_when_that_has_stopped_and_the_hold_is_back(core):
    asked = core.start("a", "A", targets=["repo"]).ask("b", "B", targets=["repo"])
    core.cancel("B")
    assert asked.is_open
    core.run("B").complete()
    assert [hold.target for hold in asked.holds] == ["repo"]


def test_a_run_that_waits_only_for_its_hold_is_still_part_of_a_cycle(core):
    a = core.start("a", "A", targets=["repo"])
    a.ask("b", "B", targets=["repo"], timeout_seconds=1)
    core.pass_time(1)
    with refused("deadlock"):
        core.run("B").ask("a", "question")


def test_a_target_rule_keeps_other_agents_off_the_targets_that_match(core):
    core.target_rule("git:/srv/*", "a")
    with refused("forbidden"):
        core.send("b", "declared", targets=["git:/srv/shop"])
    b = core.start("b", "B")
    with refused("forbidden"):
        b.begin("commit", "git:/srv/shop")
    b.effect("commit", "git:/home/shop")
    core.start("a", "A").effect("push", "git:/srv/shop")


def test_every_rule_that_matches_must_list_the_agent(core):
    core.target_rule("git:*", "a", "b")
    core.target_rule("*/prod", "a")
    b = core.start("b", "B")
    with refused("forbidden"):
        b.check("git:/prod", take=True)
    core.target_rule("*/prod", remove=True)
    assert b.check("git:/prod", take=True).holds


def test_queued_work_that_a_new_rule_forbids_fails_when_its_turn_comes(core):
    holder = core.start("a", "A", targets=["repo"])
    core.send("b", "B", targets=["repo"])
    core.target_rule("repo", "a")
    holder.complete()
    assert core.state("B") == "failed"
