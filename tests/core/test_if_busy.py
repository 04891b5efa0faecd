from tests.core.transcript import refused, word


def test_refuse_names_what_the_session_is_busy_with_and_enqueues_nothing(core):
    core.worker("builder")
    core.send("builder", "A")
    core.log()
    with refused("busy") as refusal:
        core.send("builder", "B", if_busy="refuse")
    assert refusal.ids["dispatch"] == core.id("A")
    assert core.log() == ["refused (busy)"]


def test_refuse_also_refuses_what_could_not_start_now(core):
    core.worker("builder")
    core.send("builder", "A")
    with refused("busy") as refusal:
        core.send("builder", "B", fork=True, if_busy="refuse")
    assert "max_live" in refusal.message


def test_a_waiting_dispatch_makes_its_session_busy(core):
    core.worker("programmer", "builder")
    programmer = core.start("programmer", "plan")
    programmer.send("builder", "batch C")
    programmer.complete()
    with refused("busy"):
        core.send("programmer", "more", if_busy="refuse")


def test_a_refusal_is_never_remembered_as_the_answer_to_a_later_try(core):
    core.worker("builder")
    busy = core.start("builder", "A")
    with refused("busy"):
        core.send("builder", "B", if_busy="refuse", request_id="once")
    busy.complete()
    assert word(core.send("builder", "B", if_busy="refuse", request_id="once").receipt, "state") == "running"


def test_replace_cancels_what_is_there_and_starts_when_that_has_stopped(core):
    core.worker("builder", max_live=2)
    old = core.start("builder", "A")
    core.send("builder", "B")
    core.log()
    replacing = core.send("builder", "C", if_busy="replace")
    assert [stop.run for stop in replacing.stops] == [old.id]
    assert "stopping" in core.why("C")
    old.complete("too late")
    assert core.log() == [
        "run_stopped: A",
        "finished: A (cancelled)",
        "finished: B (cancelled)",
        "admitted: C",
        "late_result: A",
        "run_ended: A (confirmed)",
        "run_started: C",
    ]


def test_replace_also_waits_for_the_children_of_what_it_replaces(core):
    core.worker("lead", "reviewer")
    lead = core.start("lead", "A")
    lead.spawn("reviewer", "child")
    lead.complete()
    core.send("lead", "B", if_busy="replace")
    assert (core.state("child"), core.why("B")) == ("cancelled", ["stopping"])
    core.run("child").complete()
    assert core.state("B") == "running"


def test_a_run_cannot_replace_itself(core):
    core.worker("builder")
    run = core.start("builder", "A")
    with refused("invalid"):
        run.send("builder", "B", session=run.session, if_busy="replace")
