"""Limits, and the normal form of names."""

import pytest

from tests.core.transcript import refused
from tests.support.memory import READER
from turnkeeper.v1 import keeper_pb2 as api
from turnkeeper.v1 import types_pb2 as pb
from turnkeeper_server.core import limits

MIB = 1024 * 1024


@pytest.fixture
def core(unjudged):
    unjudged.worker("builder")
    unjudged.log()
    return unjudged


@pytest.mark.parametrize("data", [b"\0", "中文".encode(), b"\xff\xfe", b"x" * MIB], ids=len)
def test_a_body_of_any_bytes_up_to_one_mib_comes_back_unchanged(core, data):
    asked = core.ask("builder", body := pb.Body(data=data, content_type="application/x-any"))
    assert core.grants[0].message.body == body
    core.grants[0].complete(body)
    assert asked.outcome.body == body


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("body", "x" * (MIB + 1), "too_large"),
        ("key", "é" * 257, "too_large"),
        ("targets", [str(number) for number in range(65)], "too_large"),
        ("labels", {str(number): "" for number in range(65)}, "too_large"),
        ("agent", "", "invalid"),
        ("agent", " \u200b", "invalid"),
        ("session", "a\0b", "invalid"),
        ("key", "two\nlines", "invalid"),
        ("targets", [""], "invalid"),
        ("key_ttl_seconds", float("nan"), "invalid"),
        ("timeout_seconds", -1, "invalid"),
        ("max_exchanges", 1_001, "invalid"),
        ("if_busy", 99, "invalid"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_bad_input_is_refused_by_the_name_of_its_field_before_any_work(core, field, value, reason):
    with refused(reason) as refusal:
        core.send(**{"agent": "builder", "body": "A", field: value})
    assert (refusal.ids["field"], core.log()) == (field, [])


def test_a_name_of_512_bytes_is_accepted(core):
    assert core.start("builder", "A", key="é" * 256).message.key == "é" * 256


def test_a_result_past_the_limit_is_refused_and_the_run_can_still_complete(core):
    run = core.start("builder", "A")
    with refused("too_large"):
        run.complete("x" * (MIB + 1))
    run.complete("shorter")
    assert core.state("A") == "completed"


def test_names_are_compared_after_nfc_and_trimming_and_only_agent_names_ignore_case(core):
    first = core.send("builder", "A", key="caf\u00e9")
    assert core.send(" BUILDER ", "B", key="\ufeff cafe\u0301\n").dispatch == first.dispatch
    assert core.send("builder", "C", key="CAF\u00c9").dispatch != first.dispatch


def test_a_target_is_one_target_however_it_is_typed(core):
    run = core.start("builder", "A", targets=["caf\u00e9"])
    assert run.check(" cafe\u0301 ").holds == run.holds


def test_an_inbox_holds_ten_thousand_pending_messages(core):
    core.policy("idle")
    for _ in range(10_000):
        core.send("idle", "")
    with refused("full"):
        core.send("idle", "one more")
    assert core.send("idle", "elsewhere", fork=True).dispatch


def test_a_namespace_that_is_full_refuses_until_some_work_has_finished(core, monkeypatch):
    monkeypatch.setattr(limits, "UNFINISHED_PER_NAMESPACE", 1)
    run = core.start("builder", "A")
    with refused("full"):
        core.send("builder", "B")
    run.complete()
    assert core.start("builder", "B")


def test_bodies_past_what_an_answer_can_carry_are_left_out_with_a_reference(core):
    core.worker("reader", max_live=5)
    parent = core.start("builder", "A")
    for name in "12345":
        parent.spawn("reader", name)
        core.run(name).complete("x" * MIB)
    parent.complete()
    woken = core.run("A")
    assert woken.grant.ByteSize() < 4 * MIB
    assert [len(o.body.data) or (o.body.ref and o.body.size) for o in woken.outcomes] == [MIB] * 5


def test_a_readers_key_sees_no_bodies(core):
    core.start("builder", "secret plan").progress("secret step")
    assert "secret" not in str(core.get("secret plan", READER))


LARGEST_LABELS = {str(number).ljust(512, "k"): "v" * 512 for number in range(64)}


def test_an_outcome_with_many_large_reports_fits_its_answer_without_their_labels(core):
    core.worker("lead")
    asked = core.start("lead", "plan").ask("builder", "build")
    for number in range(80):
        core.run("build").send("lead", str(number), labels=LARGEST_LABELS)
    core.run("build").complete("built")
    assert asked.answer.ByteSize() < 4 * MIB
    assert [report.body.data for report in asked.outcome.reports] == [b"%d" % number for number in range(80)]


def test_a_list_of_agents_with_many_workers_is_paged_by_size(core):
    offers = [{"agent": f"agent-{number}"} for number in range(100)]
    for number in range(100):
        core.call("Renew", api.RenewRequest(lease={"id": str(number), "worker": "w" * 512, "agents": offers}))
    first = core.call("ListAgents", api.ListAgentsRequest(page_size=1_000)).answer
    second = core.call("ListAgents", api.ListAgentsRequest(page_token=first.next_page_token)).answer
    assert first.ByteSize() < 4 * MIB
    assert len({agent.name for agent in (*first.agents, *second.agents)}) == 101
