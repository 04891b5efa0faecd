import pytest

from tests.core.transcript import texts


@pytest.fixture
def programmer(core):
    core.worker("programmer", "builder")
    return core.start("programmer", "plan")


def test_reports_are_read_with_the_outcome_in_one_wake(core, programmer):
    programmer.send("builder", "build")
    programmer.complete()
    builder = core.run("build")
    builder.send("programmer", "half done")
    builder.send("programmer", "nearly done")
    assert core.why("half done") == ["report"]
    builder.complete("done")
    woken = core.run("plan")
    assert texts(woken.outcomes[0].reports) == ["half done", "nearly done"]
    woken.complete()
    assert core.started() == ["plan", "build", "plan"]
    assert core.states("half done", "nearly done") == ["completed", "completed"]


def test_an_inline_caller_gets_the_reports_with_the_outcome(core, programmer):
    asked = programmer.ask("builder", "build")
    core.run("build").send("programmer", "half done")
    core.run("build").complete("done")
    assert texts(asked.outcome.reports) == ["half done"]
    programmer.complete(acknowledged=["build"])
    assert core.started() == ["plan", "build"]


def test_a_message_back_to_a_sender_that_is_not_waiting_is_an_ordinary_message(core, programmer):
    programmer.send("builder", "build", reply="none")
    programmer.complete()
    core.run("build").send("programmer", "done")
    assert core.state("done") == "running"


def test_a_report_that_its_reader_never_read_is_queued(core, programmer):
    programmer.send("builder", "build")
    core.run("build").send("programmer", "half done")
    programmer.fail()
    assert core.state("half done") == "running"


def test_a_report_is_handed_to_a_later_attempt_of_the_wake_once(core, programmer):
    programmer.send("builder", "build")
    programmer.complete()
    core.run("build").send("programmer", "half done")
    core.run("build").complete()
    core.run("plan").fail(retry=True)
    core.pass_time(1)
    again = core.run("plan")
    assert texts([*again.outcomes[0].reports, *again.history.steers]) == ["half done"]
