"""What a run needs to start, and who goes first."""

from tests.core.transcript import refused


def test_a_run_starts_with_all_that_it_needs_or_nothing(core):
    core.worker("a", "b", "c")
    holder = core.start("a", "holds y", targets=["y"])
    core.send("b", "needs both", targets=["x", "y"])
    core.start("c", "needs x", targets=["x"]).complete()
    holder.complete()
    assert [hold.target for hold in core.run("needs both").holds] == ["x", "y"]


def test_agents_with_one_workspace_take_turns(core):
    core.worker("a", "b", workspace="repo")
    first = core.start("a", "A")
    core.send("b", "B")
    assert core.why("B") == ["target"]
    core.log()
    first.complete()
    assert core.log() == [
        "run_ended: A (returned)",
        "finished: A (completed)",
        "target_released: A",
        "run_started: B",
        "target_taken: B",
    ]


def test_work_that_can_start_passes_work_that_cannot_only_a_bounded_number_of_times(core):
    core.worker("small", max_live=9)
    core.worker("big")
    running = [core.start("small", target, targets=[target], fork=True) for target in "xy"]
    core.send("big", "needs both", targets=["x", "y"])
    for number in range(20):
        target = "xy"[number % 2]
        core.send("small", str(number), targets=[target], fork=True)
        running.pop(0).complete()
        running += core.runs(str(number))
        if core.runs("needs both"):
            break
    assert 2 < core.started().index("needs both") < 10


def test_a_worker_gets_no_more_than_its_capacity_and_its_agents_take_turns(core):
    core.worker("a", "b", capacity=1, max_live=9)
    for name in ("a1", "b1", "a2", "b2"):
        core.send(name[0], name, fork=True)
    assert (core.started(), core.why("b1")) == (["a1"], ["workers_busy"])
    for run in core.grants:
        run.complete()
    assert core.started() == ["a1", "b1", "a2", "b2"]


def test_raising_max_live_starts_what_waited(core):
    core.worker("a")
    for name in "ABC":
        core.send("a", name, fork=True)
    core.policy("a", max_live=3)
    assert core.started() == ["A", "B", "C"]


def test_a_workers_start_never_undoes_an_operators_policy(core):
    core.policy("a", max_live=2)
    core.worker("a", max_live=8, attempts=5)
    policy = core.policy("a").policy
    assert (policy.max_live, policy.attempts) == (2, 5)
    assert core.policy("a", unset=["max_live"]).policy.max_live == 8
    with refused("invalid"):
        core.policy("a", max_live=0)


def test_a_free_slot_goes_to_the_first_that_can_use_it_however_many_before_it_cannot(core):
    core.worker("a", "b")
    core.start("b", "holds x", targets=["x"])
    first = core.start("a", "first")
    core.send("a", "needs x", targets=["x"])
    core.send("a", "needs x too", targets=["x"], fork=True)
    core.send("a", "needs nothing", fork=True)
    first.complete()
    assert core.state("needs nothing") == "running"


def pass_big_work_too_often(core):
    """Small work takes the two targets of `needs both` by turns, so that they are never free together."""
    running = [core.start("small", target, targets=[target], fork=True) for target in "xy"]
    core.send("big", "needs both", targets=["x", "y"])
    for number in range(4):
        core.send("small", str(number), targets=["xy"[number % 2]], fork=True)
        running.pop(0).complete()
        running += core.runs(str(number))


def test_only_one_slot_is_kept_for_work_that_has_been_passed_too_often(core):
    core.worker("small", max_live=9)
    core.worker("big", max_live=2)
    filler = core.start("big", "filler", fork=True)
    pass_big_work_too_often(core)
    core.send("big", "needs a slot", fork=True)
    assert core.why("needs a slot") == ["reserved"]
    filler.complete()
    assert core.states("needs both", "needs a slot") == ["pending", "running"]


def test_claims_stay_reserved_while_the_passed_works_worker_is_between_two_polls(core):
    core.worker("small", max_live=9)
    big = core.worker("big")
    pass_big_work_too_often(core)
    big.freeze()
    core.send("small", "later", fork=True)
    assert core.why("3") == ["reserved"]
