import pytest

from tests.core.transcript import refused


@pytest.fixture(autouse=True)
def _workers(core):
    core.worker("builder", "tester", "programmer", max_live=2)


def test_after_starts_a_dispatch_only_when_that_one_has_completed(core):
    build = core.start("builder", "build")
    core.send("tester", "test", after="build")
    assert core.why("test") == ["after"]
    build.complete()
    assert core.state("test") == "running"


def test_after_cancels_the_whole_chain_when_that_one_ends_otherwise(core):
    build = core.start("builder", "build")
    core.send("tester", "test", after="build")
    core.send("builder", "ship", after="test")
    build.fail()
    assert core.states("test", "ship") == ["cancelled", "cancelled"]
    assert "failed" in core.outcome("test").reason


def test_after_work_that_has_already_ended_decides_at_once(core):
    core.start("builder", "good").complete()
    core.start("builder", "bad").fail()
    core.send("tester", "A", after="good")
    core.send("tester", "B", after="bad")
    assert core.states("A", "B") == ["running", "cancelled"]


def test_after_takes_a_work_key_of_the_agent_or_of_an_earlier_call(core):
    programmer = core.start("programmer", "plan")
    programmer.send("builder", "D", key="batch-D")
    programmer.send("builder", "E", after="batch-D", fork=True)
    programmer.send("tester", "test D", after="batch-D")
    assert core.why("E") == core.why("test D") == ["after"]


def test_a_dispatch_that_is_held_by_after_stands_aside(core):
    core.send("builder", "build")
    core.send("tester", "held", after="build")
    core.send("tester", "free")
    assert core.state("free") == "running"


def test_after_an_unknown_name_is_refused(core):
    with refused("not_found"):
        core.send("tester", "test", after="batch-Z")
