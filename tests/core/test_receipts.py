from tests.core.transcript import refused, text


def test_a_receipt_has_separate_times_for_stored_delivered_consumed_and_answered(core):
    core.policy("builder")
    core.send("builder", "A")
    core.pass_time(1)
    core.worker("builder")
    core.pass_time(1)
    core.run("A").acknowledge("A")
    core.pass_time(1)
    core.run("A").complete()
    receipt = core.get("A").receipt
    times = (receipt.delivered_at, receipt.consumed_at, receipt.answered_at)
    assert [(time - receipt.stored_at) / 1e6 for time in times] == [1, 2, 3]


def test_wait_can_wait_for_any_stage(core):
    core.policy("builder")
    core.send("builder", "A")
    waits = {stage: core.wait("A", stage) for stage in ("stored", "delivered", "consumed", "answered")}

    def still_open():
        return [stage for stage, wait in waits.items() if wait.is_open]

    assert still_open() == ["delivered", "consumed", "answered"]
    core.worker("builder")
    assert still_open() == ["consumed", "answered"]
    core.run("A").acknowledge("A")
    assert still_open() == ["answered"]
    core.run("A").complete("built")
    assert text(waits["answered"].outcome) == "built"


def test_a_receipt_is_never_an_answer(core):
    core.worker("builder")
    asked = core.ask("builder", "A", timeout_seconds=2)
    core.run("A").progress("I have started")
    core.pass_time(2)
    assert not asked.receipt.HasField("outcome")
    assert core.state("A") == "running"


def test_a_dispatch_that_has_ended_has_reached_every_stage(core):
    core.policy("builder")
    core.send("builder", "A")
    wait = core.wait("A", "consumed")
    core.cancel("A")
    assert wait.receipt.HasField("outcome")


def test_wait_finds_work_by_its_key(core):
    core.worker("builder")
    core.start("builder", "A", key="batch-C").complete("built")
    assert text(core.wait("batch-C", agent="builder").outcome) == "built"
    with refused("not_found"):
        core.wait("batch-D", agent="builder")


def test_a_run_that_waits_for_a_receipt_uses_no_worker_capacity_meanwhile(core):
    core.worker("planner", "builder", capacity=1)
    planner = core.start("planner", "plan")
    planner.send("builder", "A", reply="none")
    assert core.why("A") == ["workers_busy"]
    wait = planner.wait("A", "consumed")
    core.run("A").acknowledge("A")
    assert wait.consumed_at
    assert list(core.get("plan").run.waits_for) == []


def test_waiting_for_a_receipt_leaves_the_outcome_on_its_way(core):
    core.worker("planner", "builder")
    planner = core.start("planner", "plan")
    planner.send("builder", "A", reply="inbox")
    planner.wait("A", "consumed")
    core.run("A").complete("built")
    planner.complete()
    assert text(core.run("reply to A").message) == "built"
