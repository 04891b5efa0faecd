from tests.core.transcript import refused


def thank_each_other(core, count, **options):
    core.send("a", "0")
    for number in range(count):
        run = core.run(str(number))
        keyed = {name: f"{value}{number}" for name, value in options.items()}
        run.send("ba"[number % 2], str(number + 1), reply="none", **keyed)
        run.complete()


def test_a_polite_loop_is_parked_past_fifty_hops_and_the_roots_sender_sees_why(core):
    core.worker("a", "b")
    thank_each_other(core, 51)
    assert (core.state("50"), core.why("51"), core.why("0")) == ("completed", ["parked"], ["parked"])


def test_a_parked_message_stands_aside_and_release_lets_it_go_on(core):
    core.worker("a", "b", max_hops=3)
    thank_each_other(core, 4)
    core.start("a", "other").complete()
    with refused("wrong_state") as refusal:
        core.release("0")
    released = core.release(refusal.ids["dispatch"]).receipt
    # The answer shows the state that its transaction leaves behind.
    assert released.delivered_at
    core.run("4").send("b", "5", reply="none")
    assert core.state("5") == "running"


def test_a_new_work_key_starts_the_hops_again(core):
    core.worker("a", "b", max_hops=3)
    thank_each_other(core, 10, key="batch-")
    assert core.state("10") == "running"


def test_a_wake_is_a_hop_and_a_persons_word_wakes_it_all_the_same(core):
    core.policy("a", max_hops=2)
    core.worker("a", "b")
    core.send("a", "loop")
    for number in "123":
        core.run("loop").send("b", number)
        core.run("loop").complete()
        core.run(number).complete()
    assert (len(core.runs("loop")), core.why("loop")) == (3, ["parked"])
    core.send("a", "go on", if_busy="steer")
    assert len(core.runs("loop")) == 4


def test_a_spawn_past_a_depth_of_five_is_refused(core):
    core.worker("pool", max_live=10)
    run = core.start("pool", "0")
    for depth in "12345":
        run.spawn("pool", depth)
        run = core.run(depth)
    with refused("over_budget"):
        run.spawn("pool", "6")


def test_a_call_past_the_unfinished_work_of_one_root_is_refused_until_some_finishes(core):
    core.worker("a", "b", max_per_root=2)
    root = core.start("a", "root")
    root.spawn("b", "1")
    root.spawn("b", "2")
    with refused("over_budget") as refusal:
        root.spawn("b", "3")
    assert refusal.ids["root"] == core.id("root")
    core.run("1").complete()
    assert root.spawn("b", "3").dispatch
