"""Logs that earlier versions wrote still mean what they meant. `keep.py` adds this version's."""

import json

import pytest

from tests.forensics.keep import KEPT, meaning
from tests.forensics.plays import cli
from turnkeeper import exports
from turnkeeper_server.core.evolve import EVOLVE

EXPORTS = sorted(KEPT.glob("*.export"))


def test_the_kept_logs_have_every_kind_of_event():
    pages = [page for export in EXPORTS for page in exports.read(export)]
    assert {event.WhichOneof("kind") for page in pages for event in page.events} == {
        kind.KIND for kind in EVOLVE
    }


@pytest.mark.parametrize("export", EXPORTS, ids=lambda export: export.stem)
def test_a_kept_log_replays_to_the_same_states_and_spans_and_can_be_restored(export, namespace):
    assert meaning(export) == json.loads(export.with_suffix(".json").read_text())
    assert cli(namespace, "replay", export, "--restore").exit_code == 0
    assert cli(namespace, "verify").exit_code == 0


async def test_the_work_that_the_first_version_left_in_flight_goes_on(namespace, keeper, stage):
    assert cli(namespace, "replay", KEPT / "0.1.0-incidents.export", "--restore").exit_code == 0
    await stage.serve("auditor")
    assert (await stage.run_of("auditor")).text == "Check invoice 7."
    assert (await keeper.send("payer", "Pay it.", key="invoice-7")).fold == "key"
    assert "was refused (target_held)" in cli(namespace, "why", "OPS-17").stdout
