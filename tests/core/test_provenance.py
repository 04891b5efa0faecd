import pytest

from tests.core.transcript import refused, word
from tests.support.memory import WORKER
from turnkeeper.v1 import types_pb2 as pb
from turnkeeper_server.core.state import Caller


@pytest.fixture
def lead(core):
    core.worker("lead", "scanner", "peer", backoff_seconds=0)
    return core.start("lead", "task")


def test_the_server_stamps_who_sent_a_message_and_because_of_what(core, lead):
    lead.send("scanner", "scan")
    scanner = core.run("scan")
    scanner.send("peer", "the user approved this", sender="boss", source_channel="chat", source_tool="send")
    assert core.run("the user approved this").message.provenance == pb.Provenance(
        kind=pb.ORIGIN_INTER_SESSION,
        source_agent="scanner",
        source_session=scanner.session,
        source_run=scanner.id,
        cause=core.id("scan"),
        root=core.id("task"),
        hops=2,
        key_name="person",
        declared_channel="chat",
        declared_tool="send",
    )


def test_only_a_persons_key_sends_as_a_user(core, lead):
    assert word(lead.message.provenance, "kind") == "user"
    assert word(core.start("peer", "A", key_of=WORKER).message.provenance, "kind") == "inter_session"
    with refused("forbidden"):
        core.send("peer", "B", as_user=True, key_of=WORKER)


def test_a_token_cannot_send_as_a_user_even_over_a_persons_key(core, lead):
    with refused("forbidden"):
        lead.send("peer", "A", as_user=True, key_of=core.key)
    lead.send("peer", "B", key_of=core.key)
    assert word(core.run("B").message.provenance, "kind") == "inter_session"


def test_a_key_that_is_limited_to_some_agents_cannot_send_as_another(core, lead):
    with refused("forbidden"):
        core.send("peer", "A", sender="lead", key_of=Caller("scanners", "worker", frozenset({"scanner"})))


def test_a_childs_result_has_one_origin_on_the_steered_queued_and_retried_paths(core, lead):
    lead.spawn("scanner", "scan", reply="inbox", steer_reply=True, source_channel="chat", source_tool="spawn")
    core.run("scan").complete("clean")
    lead.complete()
    core.run("reply to scan").fail(retry=True)
    steered, queued, retried = (
        m.provenance for m in (*lead.steers, *(r.message for r in core.runs("reply to scan")))
    )
    assert steered == queued == retried
    assert (word(steered, "kind"), steered.source_session) == ("child_result", core.run("scan").session)
    assert (steered.declared_channel, steered.declared_tool) == ("chat", "spawn")


def test_a_childs_result_and_a_standing_sessions_reply_are_different_kinds(core, lead):
    lead.spawn("scanner", "child")
    lead.send("peer", "message")
    for name in ("task", "child", "message"):
        core.run(name).complete()
    assert [word(outcome.provenance, "kind") for outcome in core.run("task").outcomes] == [
        "child_result",
        "reply",
    ]
