import pytest

from tests.core.transcript import refused, text, word


@pytest.fixture(autouse=True)
def _workers(core):
    core.worker("planner", "researcher", "slack")


def test_an_announcement_goes_once_to_the_outside_agent_and_wakes_neither_party(core):
    planner = core.start("planner", "plan")
    planner.ask("researcher", "question", announce_to="slack", source_channel="#platform")
    core.run("question").complete("answer")
    planner.complete(acknowledged=["question"])
    slack = core.run("announcement to question")
    slack.complete("posted")
    assert (slack.agent, text(slack.message)) == ("slack", "answer")
    assert (word(slack.message.provenance, "kind"), slack.message.provenance.declared_channel) == (
        "announce",
        "#platform",
    )
    assert core.started() == ["plan", "question", "announcement to question"]


def test_a_failure_is_announced_too(core):
    core.start("researcher", "question", announce_to="slack").fail("no source")
    assert word(core.run("announcement to question").message, "outcome_state") == "failed"


def test_calls_that_share_a_key_announce_once(core):
    for sender in ("a", "b"):
        core.send("researcher", "question", key="q", sender=sender, announce_to="slack")
    core.run("question").complete()
    core.run("announcement to question").complete()
    assert core.started() == ["question", "announcement to question"]


@pytest.mark.parametrize(("announcer", "reason"), [("researcher", "invalid"), ("slak", "unknown_agent")])
def test_the_announcer_is_a_known_agent_and_no_party_to_the_call(core, announcer, reason):
    with refused(reason):
        core.send("researcher", "question", announce_to=announcer)
