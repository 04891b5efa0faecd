"""Answered work leaves memory early, and nobody can tell."""

import pytest

from tests.core.transcript import Core, text
from tests.support.memory import OPERATOR, Call
from turnkeeper.v1 import keeper_pb2 as api


@pytest.fixture
def core():
    (warm := Core()).worker("payer")
    return warm


def kinds_in_memory(core):
    return {key.partition(":")[0] for key in core.writer.store.rows if core.writer.holds(key)}


def test_an_answered_ask_is_forgotten_and_its_duplicates_still_get_its_outcome(core):
    asked = core.ask("payer", "pay", key="invoice-7")
    core.run("pay").effect("transfer", output="sent")
    core.run("pay").complete("paid")
    assert kinds_in_memory(core) == {"agent", "session", "address"}
    for duplicate in (asked.retry(), core.ask("payer", "pay", key="invoice-7")):
        assert (duplicate.outcome, text(duplicate.outcome)) == (asked.outcome, "paid")


def test_an_outcome_that_nobody_has_fetched_stays_in_memory(core):
    core.start("payer", "pay").complete("paid")
    assert "dispatch" in kinds_in_memory(core)


def test_an_effect_that_is_resolved_just_then_keeps_its_dispatch_in_memory_until_it_is_stored(core):
    core.ask("payer", "pay")
    run = core.run("pay")
    effect = run.begin("transfer").effect
    core.writer.submit(Call(OPERATOR, "Complete", api.CompleteRequest(token=run.token)))
    core.writer.commit()
    resolve = api.ResolveEffectRequest(effect=effect, state="EFFECT_STATE_SUCCEEDED")
    core.writer.submit(Call(OPERATOR, "ResolveEffect", resolve))
    core.writer.commit()
    assert {"dispatch", "effect"} <= kinds_in_memory(core)


def test_a_key_that_is_taken_again_just_then_stays_in_memory_until_it_is_stored(core):
    core.ask("payer", "pay", key="invoice-7")
    core.writer.submit(Call(OPERATOR, "Complete", api.CompleteRequest(token=core.run("pay").token)))
    core.writer.commit()
    again = api.SendRequest(work={"agent": "payer", "key": "invoice-7"}, call={"again": True})
    core.writer.submit(Call(OPERATOR, "Send", again))
    core.writer.commit()
    assert "work_key" in kinds_in_memory(core)
