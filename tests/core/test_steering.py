import pytest

from tests.core.transcript import refused, text, texts, word


@pytest.fixture
def host(core):
    core.worker("assistant", "scanner")
    return core.start("assistant", "task")


def test_a_steered_message_is_offered_to_the_live_run(core, host):
    receipt = core.send("assistant", "hint", if_busy="steer").receipt
    assert texts(host.steers) == ["hint"]
    assert (word(receipt, "path"), receipt.consumed_at) == ("steered", 0)


def test_an_acknowledged_steer_takes_its_hosts_status_with_no_result(core, host):
    core.send("assistant", "hint", if_busy="steer")
    host.acknowledge("hint")
    host.complete("the host's result")
    assert (core.state("hint"), text(core.outcome("hint"))) == ("completed", "")
    assert core.started() == ["task"]


def test_an_acknowledged_steer_fails_with_its_host(core, host):
    core.send("assistant", "hint", if_busy="steer")
    host.fail(acknowledged=["hint"])
    assert core.state("hint") == "failed"


def test_a_steer_that_is_completed_by_its_own_id_has_a_result_and_the_run_goes_on(core, host):
    asked = core.ask("assistant", "question", if_busy="steer")
    host.answer("question", "answer")
    assert (text(asked.outcome), core.state("task")) == ("answer", "running")


def test_a_run_cannot_complete_a_message_that_was_not_steered_into_it(core, host):
    core.send("assistant", "queued")
    with refused("wrong_state"):
        host.answer("queued", "answer")


def test_an_unacknowledged_steer_is_queued_in_its_old_place_with_the_same_id_and_provenance(core, host):
    core.send("assistant", "before")
    core.send("assistant", "hint", if_busy="steer", source_tool="chat")
    core.send("assistant", "later")
    for name in ("task", "before", "hint"):
        core.run(name).complete()
    assert core.started() == ["task", "before", "hint", "later"]
    assert core.run("hint").message == host.steers[0]
    assert word(core.get("hint").receipt, "path") == "requeued"


def test_an_acknowledged_steer_is_handed_to_later_attempts(core, host):
    core.send("assistant", "hint", if_busy="steer")
    host.fail(retry=True, acknowledged=["hint"])
    core.pass_time(1)
    assert texts(core.run("task").history.steers) == ["hint"]


def test_a_steer_wakes_a_waiting_dispatch(core, host):
    host.spawn("scanner", "scan")
    host.complete()
    core.send("assistant", "stop scanning", if_busy="steer")
    woken = core.run("task")
    assert (woken.wake, texts(woken.steers), list(woken.outcomes)) == (1, ["stop scanning"], [])


def test_a_steer_to_an_idle_session_simply_runs(core):
    core.worker("assistant")
    assert word(core.send("assistant", "hint", if_busy="steer").receipt, "path") == "queued"


def test_work_with_needs_of_its_own_is_never_steered(core, host):
    core.send("assistant", "deploy", if_busy="steer", targets=["cluster"])
    assert (host.steers, core.why("deploy")) == ([], ["session", "earlier", "slot"])


def test_a_renewal_repeats_a_steer_that_the_worker_missed(core):
    worker = core.worker("assistant")
    host = core.start("assistant", "task")
    worker.loses_answers = True
    core.send("assistant", "hint", if_busy="steer")
    worker.loses_answers = False
    assert host.steers == []
    worker.renew()
    worker.renew()
    assert texts(host.steers) == ["hint"]
