from tests.core.transcript import refused, text, texts


def test_enter_registers_the_agent_and_answers_when_its_turn_has_come(core):
    first, second = core.enter("coder", "A"), core.enter("coder", "B")
    assert (first.run.token != "", second.is_open) == (True, True)
    core.run("A").complete()
    assert text(second.run.message) == "B"


def test_only_its_caller_may_run_an_entered_dispatch(core):
    worker = core.worker("coder")
    queued = core.start("coder", "queued")
    core.enter("coder", "entered")
    queued.complete()
    assert (core.state("entered"), core.names(worker.runs)) == ("running", ["queued"])


def test_an_interrupted_enter_withdraws_at_once_and_its_retry_queues_anew(core):
    core.enter("coder", "A")
    second = core.enter("coder", "B")
    second.interrupt()
    assert core.state("B") == "cancelled"
    second.retry()
    assert core.state("B") == "pending"


def test_an_enter_that_times_out_is_refused_and_withdraws(core):
    core.enter("coder", "A")
    second = core.enter("coder", "B", timeout_seconds=2)
    core.pass_time(2)
    assert second.refusal == "busy"
    assert core.state("B") == "cancelled"


def test_an_enter_is_leased_from_the_moment_it_queues(core):
    core.enter("coder", "A")
    core.enter("coder", "B", lease=(caller := core.worker()))
    caller.freeze()
    core.pass_time(30)
    assert core.state("B") == "cancelled"


def test_an_entered_dispatch_has_one_attempt(core):
    core.worker("coder")
    core.enter("coder", "A", lease=(caller := core.worker()))
    caller.freeze()
    core.pass_time(35)
    assert (core.state("A"), core.started()) == ("failed", ["A"])


def test_a_replayed_enter_is_a_grant_only_while_its_run_is_live(core):
    entered = core.enter("coder", "A")
    assert entered.retry().run.token == entered.run.token
    core.run("A").complete()
    assert not entered.retry().answer.HasField("run")


def test_an_enter_that_folds_into_other_work_is_no_grant(core):
    core.enter("coder", "A", key="k")
    assert not core.enter("coder", "B", key="k").answer.HasField("run")


def test_messages_for_an_agent_with_no_worker_never_block_an_enter_and_are_offered_to_it(core):
    core.policy("coder")
    core.send("coder", "read")
    core.send("coder", "ignored")
    core.enter("coder", "A", if_busy="refuse")
    assert texts(core.run("A").steers) == ["read", "ignored"]
    core.run("A").complete(acknowledged=["read"])
    assert core.states("read", "ignored") == ["completed", "pending"]


def test_a_waiting_entered_dispatch_completes_with_its_joined_work_whose_outcomes_go_to_its_inbox(core):
    core.worker("scanner", max_live=2)
    core.enter("coder", "A")
    core.run("A").spawn("scanner", "one")
    core.run("A").spawn("scanner", "two")
    core.run("A").complete("delegated", wake_on_first=True)
    core.run("one").complete("1")
    assert (core.state("A"), core.why("A")) == ("waiting", ["join"])
    core.run("two").complete("2")
    assert (core.state("A"), text(core.outcome("A"))) == ("completed", "delegated")
    assert texts(core.enter("coder", "next").run.steers) == ["1", "2"]


def test_a_run_that_enters_waits_for_that_so_its_hold_passes_and_a_cycle_is_refused(core):
    core.enter("coder", "outer", targets=["repo"])
    with refused("deadlock"):
        core.run("outer").enter("coder", "again", child=True)
    assert core.run("outer").enter("linter", "inner", targets=["repo"]).run.holds[0].target == "repo"
