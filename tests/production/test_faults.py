"""A short run of the fault suite, and proof that each of its checks can fail."""

import pytest

from faults import checks
from faults.resource import Resource
from faults.trial import Trial
from faults.worker import TERM_SECONDS

SECOND = 10**9


@pytest.mark.timeout(400)
async def test_one_fault_of_each_kind_breaks_no_promise(tmp_path):
    verdict = await Trial(tmp_path, workers=3, seed=1).run(18, print)

    assert verdict.violations == []
    assert list(verdict.faults.values()) == [1] * 18
    assert verdict.stale_tokens_refused


@pytest.mark.timeout(400)
async def test_a_resource_that_ignores_fences_loses_updates(tmp_path):
    verdict = await Trial(tmp_path, workers=6, seed=1, heeds_fences=False).run(1, print)

    assert {violation.partition(":")[0] for violation in verdict.violations} == {"update lost"}


def history(*steps):
    """Each step is (second, kind, run). A run is named after its fence."""
    return [
        {"kind": kind, "namespace": "red", "target": "red:0", "run": str(run), "fence": run}
        | {"called": int(at * SECOND), "returned": int(at * SECOND) + 1}
        for at, kind, run in steps
    ]


LATER = TERM_SECONDS + 1


@pytest.mark.parametrize(
    ("steps", "linearizable", "stale"),
    [
        ([(0, "take", 1), (0.1, "complete", 1), (0.2, "take", 2), (0.3, "refused", 1)], True, 0),
        ([(0, "take", 1), (LATER, "take", 2)], True, 0),
        ([(0, "take", 1), (0.1, "take", 2)], False, 0),
        ([(0, "take", 1), (LATER - 0.1, "renewed", 1), (LATER, "take", 2)], False, 0),
        ([(0, "take", 2), (0.1, "complete", 2), (0.2, "take", 1)], False, 0),
        ([(0, "take", 1), (LATER, "take", 2), (LATER + 1, "accepted", 1)], False, 1),
        ([(0, "take", 1), (0.1, "stop", 1), (0.2, "renewed", 1)], False, 1),
    ],
    ids=["handed on", "lapsed", "two holders", "renewed", "fence shrinks", "outlived", "stopped"],
)
def test_the_checks_of_holds_tell_right_from_wrong(steps, linearizable, stale):
    assert any(checks.holds_are_linearizable(history(*steps))) != linearizable
    assert len(list(checks.no_stale_token_is_accepted(history(*steps)))) == stale


async def test_the_checks_notice_a_lost_send_and_a_second_payment(keeper):
    resource = Resource(heeds_fences=True)
    resource.pay("a"), resource.pay("a")
    sent = [{"kind": "sent", "key": "a", "dispatch": "d_1"}]

    assert await checks.nothing_acknowledged_is_lost(sent, resource, keeper) == ["lost: the send of a"]
    assert list(checks.no_effect_is_repeated(resource)) == ["effect repeated: a was paid 2 times"]
