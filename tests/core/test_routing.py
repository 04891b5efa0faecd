from tests.core.transcript import refused, text, word


def test_a_plain_turn_from_send_to_outcome(core):
    core.worker("builder")
    core.log()
    asked = core.ask("builder", "batch C")
    core.run("batch C").complete("built")
    assert core.log() == [
        "session_opened",
        "admitted: batch C",
        "run_started: batch C",
        "run_ended: batch C (returned)",
        "finished: batch C (completed)",
    ]
    assert text(asked.outcome) == "built"


def test_messages_from_one_sender_go_to_one_pair_session_and_are_read_in_order(core):
    core.worker("programmer", max_live=4)
    sessions = {core.send("programmer", report, sender="builder").session for report in "ABC"}
    assert len(sessions) == 1
    for count, report in enumerate("ABC", 1):
        assert core.started() == list("ABC"[:count])
        core.run(report).complete()


def test_each_sender_has_its_own_pair_session(core):
    core.worker("programmer")
    assert (
        core.send("programmer", "A", sender="builder").session
        != core.send("programmer", "B", sender="qa").session
    )


def test_a_person_does_not_share_a_session_with_an_agent_of_the_same_name(core):
    core.worker("programmer")
    agent = core.send("programmer", "A", sender="builder")
    assert core.send("programmer", "B", sender="builder", as_user=True).session != agent.session


def test_one_session_gives_all_senders_one_conversation(core):
    core.worker("programmer", one_session=True)
    assert core.send("programmer", "A", sender="builder").session == core.send("programmer", "B").session


def test_a_message_back_goes_to_the_session_that_sent_the_current_dispatch(core):
    core.worker("programmer", "builder")
    programmer = core.start("programmer", "plan", session="release")
    programmer.send("builder", "batch C", reply="none")
    assert core.run("batch C").send("programmer", "done").session == programmer.session


def test_another_session_needs_a_name_or_a_fork(core):
    core.worker("programmer")
    pair, named = core.send("programmer", "A"), core.send("programmer", "B", session="release")
    forks = [core.send("programmer", body, fork=True).session for body in "CD"]
    assert len({pair.session, named.session, *forks}) == 4
    assert core.send("programmer", "E", session="release", sender="qa").session == named.session
    assert core.send("", "F", session=named.session).agent == "programmer"


def test_a_fork_is_another_conversation_and_not_another_instance(core):
    core.worker("programmer")
    core.send("programmer", "A")
    core.send("programmer", "B", fork=True)
    assert core.why("B") == ["slot"]


def test_max_live_runs_of_an_agent_may_be_live_in_different_sessions(core):
    core.worker("reviewer", max_live=2)
    core.worker("reviewer", max_live=2)
    for body in "ABC":
        core.send("reviewer", body, fork=True)
    assert core.started() == ["A", "B"]
    core.run("B").complete()
    assert core.started() == ["A", "B", "C"]


def test_a_send_to_an_agent_with_no_worker_waits_and_its_receipt_says_so(core):
    core.policy("builder")
    assert [word(blocker, "kind") for blocker in core.send("builder", "batch C").blockers] == ["no_worker"]
    core.worker("builder")
    assert core.state("batch C") == "running"


def test_a_send_to_an_unregistered_name_is_refused_with_the_nearest_names(core):
    core.worker("builder", "programmer")
    with refused("unknown_agent") as refusal:
        core.send("buidler", "batch C")
    assert refusal.ids["nearest"] == "builder"
    assert core.send("buidler", "batch C", create_agent=True).agent == "buidler"


def test_a_session_id_of_another_agent_is_refused(core):
    core.worker("builder", "programmer")
    with refused("invalid"):
        core.send("programmer", "B", session=core.send("builder", "A").session)


def test_a_waiting_dispatch_holds_back_later_ones_from_its_sender_and_no_others(core):
    core.worker("programmer", "builder", one_session=True)
    first = core.start("programmer", "first", sender="qa")
    first.send("builder", "batch C")
    first.complete()
    core.send("programmer", "second", sender="qa")
    core.send("programmer", "other", sender="ops")
    assert core.states("first", "second", "other") == ["waiting", "pending", "running"]


def test_a_dispatch_keeps_its_place_during_its_backoff(core):
    core.worker("builder")
    core.send("builder", "A")
    core.send("builder", "B")
    core.run("A").fail(retry=True)
    assert (core.why("A"), core.why("B")) == (["backoff"], ["earlier"])
    core.pass_time(1)
    assert core.started() == ["A", "A"]
