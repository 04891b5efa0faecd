import pytest

from tests.core.transcript import refused, text, word


def test_the_call_that_would_close_a_cycle_is_refused_with_it_and_nothing_is_enqueued(core):
    core.worker("a", "b")
    core.start("a", "task").ask("b", "question")
    core.log()
    with refused("deadlock") as refusal:
        core.run("question").ask("a", "counter-question")
    assert core.names(refusal.ids["cycle"].split()) == ["task", "question"]
    assert core.log() == ["refused: question (deadlock)"]


def test_a_callee_may_ask_a_caller_that_has_joined_it_and_so_freed_its_slot(core):
    core.worker("a", "b")
    task = core.start("a", "task")
    task.send("b", "question")
    asked = core.run("question").ask("a", "counter-question")
    task.complete()
    core.run("counter-question").complete("yes")
    assert text(asked.outcome) == "yes"


def test_a_standing_agent_cannot_ask_itself(core):
    core.worker("a")
    with refused("deadlock"):
        core.start("a", "task").ask("a", "question", fork=True)


def test_the_last_parent_of_a_pool_cannot_wait_for_a_child_in_that_pool(core):
    core.worker("pool", max_live=2)
    first, second = (core.start("pool", name, fork=True) for name in "AB")
    assert first.spawn("pool", "child of A", reply="inline").is_open
    with refused("deadlock") as refusal:
        second.spawn("pool", "child of B", reply="inline")
    assert "a slot of 'pool' (`max_live` is 2)" in refusal.message
    second.complete()
    assert core.state("child of A") == "running"


def test_a_dispatch_cannot_join_work_that_comes_after_it(core):
    core.worker("a", "b")
    task = core.start("a", "task")
    with refused("deadlock"):
        task.send("b", "later", after="task")


def test_a_dispatch_cannot_join_its_own_work_key(core):
    core.worker("a")
    with refused("deadlock"):
        core.start("a", "task", key="k").send("a", "the same task", key="k")


def test_a_cycle_through_targets_is_refused(core):
    core.worker("a", "b", "c", max_live=2)
    a, b = core.start("a", "A", targets=["x"]), core.start("b", "B", targets=["y"])
    a.ask("c", "needs y", targets=["y"])
    with refused("deadlock") as refusal:
        b.ask("c", "needs x", targets=["x"])
    assert "the target 'x', the target 'y'" in refusal.message


def test_when_something_else_closes_a_cycle_the_youngest_wait_in_it_fails(core):
    core.worker("a", "b")
    core.policy("a", max_live=2)
    a, b = core.start("a", "A"), core.start("b", "B")
    core.start("a", "filler", fork=True)
    older, younger = a.ask("b", "to b"), b.ask("a", "to a")
    core.policy("a", max_live=1)
    core.pass_time(1)
    assert younger.refusal == "deadlock"
    assert (older.is_open, core.state("to a")) == (True, "cancelled")


def test_a_join_that_fails_as_a_deadlock_wakes_its_dispatch_with_the_cycle(core):
    core.worker("a", "b")
    core.policy("b", max_live=2)
    a, b = core.start("a", "A"), core.start("b", "B")
    core.start("b", "filler", fork=True)
    b.wait("A")
    a.send("b", "to b")
    a.complete()
    core.policy("b", max_live=1)
    core.pass_time(1)
    (outcome,) = core.run("A").outcomes
    assert (word(outcome, "state"), word(outcome.provenance, "kind")) == ("failed", "system")
    assert "could never end" in outcome.reason


def test_a_blocked_run_keeps_its_slot_and_uses_no_worker_capacity(core):
    core.worker("a", "b", capacity=1)
    core.start("a", "task").ask("b", "question")
    core.send("a", "other", fork=True)
    assert core.state("question") == "running"
    assert "slot" in core.why("other")


def test_a_wait_for_a_receipt_is_part_of_a_cycle_like_any_other(core):
    core.worker("a", "b")
    a, b = core.start("a", "A"), core.start("b", "B")
    a.send("b", "to b", reply="none")
    a.wait("to b", "delivered")
    with refused("deadlock"):
        b.ask("a", "to a")


def test_a_wait_for_a_receipt_that_fails_as_a_deadlock_leaves_the_work_and_its_join_alone(core):
    core.worker("a", "b")
    a = core.start("a", "A", targets=["repo"])
    core.start("b", "filler")
    a.send("b", "to b")
    wait = a.wait("to b", "delivered")
    core.policy("b", workspace="repo")
    core.pass_time(1)
    assert wait.refusal == "deadlock"
    assert (core.state("to b"), word(a.complete().answer, "state")) == ("pending", "waiting")


def test_a_wait_that_fails_as_a_deadlock_does_not_cancel_work_that_was_sent_with_no_reply(core):
    core.worker("a", "b")
    core.policy("a", max_live=2)
    a = core.start("a", "A")
    core.start("a", "filler", fork=True)
    a.send("a", "aside", reply="none", fork=True)
    wait = a.wait("aside")
    core.policy("a", max_live=1)
    core.pass_time(1)
    assert (wait.is_open, core.state("aside")) == (False, "pending")


@pytest.mark.parametrize("clock_step", [0, -3_600])
def test_asking_for_work_on_a_target_from_inside_an_effect_there_fails_after_the_effect_timeout(
    core, clock_step
):
    core.worker("a", "b", workspace="repo")
    a = core.start("a", "A")
    a.begin("commit", "repo")
    asked = a.ask("b", "question")
    core.step_wall_clock(clock_step)
    core.pass_time(55)
    assert asked.is_open
    core.pass_time(10)
    assert asked.refusal == "deadlock"
