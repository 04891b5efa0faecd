"""Cancel, CloseSession and Resume."""

import pytest

from tests.core.transcript import refused, text, word


@pytest.fixture
def worker(core):
    return core.worker("lead", "child", "peer", max_live=3)


def test_a_cancelled_run_keeps_its_claims_until_its_worker_confirms(core, worker):
    run = core.start("lead", "A", targets=["repo"])
    core.send("peer", "B", targets=["repo"])
    cancelled = core.cancel("A", wait=True)
    assert (run.stop is not None, cancelled.is_open, core.why("B")) == (True, True, ["target"])
    assert run.complete("late").late
    assert [word(stop, "end") for stop in cancelled.stops] == ["confirmed"]
    assert (core.states("A", "B"), text(core.outcome("A"))) == (["cancelled", "running"], "")


def test_a_cancelled_run_is_fenced_one_term_later_however_its_worker_renews(core, worker):
    core.send("lead", "A")
    cancelled = core.cancel("A", wait=True)
    core.pass_time(29)
    assert cancelled.is_open
    core.pass_time(1)
    assert [word(stop, "end") for stop in cancelled.stops] == ["fenced"]


@pytest.mark.parametrize("end", [lambda core: core.cancel("A"), lambda core: core.run("A").fail()])
def test_the_children_that_a_dispatch_joined_end_with_it_and_the_others_go_on(core, worker, end):
    lead = core.start("lead", "A")
    lead.spawn("child", "joined")
    lead.spawn("child", "detached", reply="none")
    core.run("joined").spawn("child", "grandchild")
    end(core)
    assert core.states("joined", "grandchild", "detached") == ["cancelled", "cancelled", "running"]


def test_cancelling_a_tree_reaches_all_that_its_root_caused_even_after_the_root_has_ended(core, worker):
    lead = core.start("lead", "A")
    lead.spawn("child", "detached", reply="inbox")
    core.run("detached").send("peer", "message", reply="none")
    lead.complete()
    assert core.names(core.cancel("A", tree=True).dispatches) == ["detached", "message"]
    assert core.started() == ["A", "detached", "message"]
    with refused("stale_token"):
        core.run("detached").spawn("child", "orphan")


def test_cancel_never_reaches_work_that_was_merely_joined_by_key(core, worker):
    core.send("peer", "shared", key="k")
    core.start("lead", "A").send("peer", "shared", key="k")
    core.cancel("A", tree=True)
    assert core.state("shared") == "running"


def test_cancelling_a_session_cancels_its_work_and_leaves_it_open(core, worker):
    session = core.send("lead", "A").session
    core.send("lead", "B")
    assert core.cancel(session).count == 2
    assert core.send("lead", "C").session == session


def test_a_dry_run_names_what_would_be_cancelled_and_changes_nothing(core, worker):
    core.start("lead", "A").spawn("child", "B")
    core.log()
    assert (core.names(core.cancel("A", dry_run=True).dispatches), core.log()) == (["A", "B"], [])


def test_cancelling_finished_work_changes_nothing(core, worker):
    core.start("lead", "A").complete()
    assert (core.cancel("A").count, core.state("A")) == (0, "completed")


def test_a_run_may_cancel_and_close_only_what_descends_from_its_session(core, worker):
    lead, stranger = core.start("lead", "A"), core.start("peer", "B")
    child = lead.spawn("child", "C")
    for forbidden in (lambda: stranger.cancel("C"), lambda: stranger.close(child.session)):
        with refused("forbidden"):
            forbidden()
    lead.cancel("C")
    assert core.state("C") == "cancelled"


def test_closing_a_pair_session_cancels_its_work_and_the_next_send_starts_a_fresh_one(core, worker):
    old = core.send("lead", "A").session
    core.close(old)
    assert core.state("A") == "cancelled"
    assert core.send("lead", "B").session != old
    with refused("session_closed"):
        core.send("", "C", session=old)


def test_resume_continues_a_session_and_never_makes_one(core, worker):
    with refused("not_found"):
        core.resume("lead", "A", session="ticket")
    first = core.start("lead", "A", session="ticket")
    first.complete()
    assert core.resume("lead", "B", session="ticket").session == first.session


def test_of_two_resumes_one_runs_and_the_other_is_told_by_whom(core, worker):
    core.start("lead", "A", session="ticket").complete()
    core.resume("lead", "B", session="ticket", sender="first-client")
    with refused("busy") as refusal:
        core.resume("lead", "C", session="ticket", sender="second-client")
    assert "first-client" in refusal.message


def test_resume_is_refused_with_an_unfinished_descendant_or_stops_it_first(core, worker):
    lead = core.start("lead", "A", session="ticket")
    lead.spawn("child", "nested", reply="none")
    lead.complete()
    with refused("busy") as refusal:
        core.resume("lead", "B", session="ticket")
    assert refusal.ids["dispatch"] == core.id("nested")
    core.resume("lead", "B", session="ticket", if_busy="replace")
    assert core.why("B") == ["stopping"]
    core.run("nested").complete()
    assert [word(stop, "end") for stop in core.get("B").receipt.stops] == ["confirmed"]
    assert core.state("B") == "running"
