import asyncio
from collections import Counter

import pytest
from click.testing import CliRunner

from bench.driver import Timing, drive
from bench.report import medians, print_table
from bench.suites.turn import main, ratios


async def test_each_caller_has_one_operation_at_a_time_and_every_operation_counts():
    busy, made = set(), Counter()

    async def operation(caller):
        assert caller not in busy
        busy.add(caller)
        await asyncio.sleep(0.001)
        busy.remove(caller)
        made[caller] += 1

    timing = await drive(operation, callers=5, seconds=0.05)
    assert set(made) == set(range(5))
    assert len(timing.latencies) == made.total()


async def test_a_failed_operation_fails_the_measurement():
    async def operation(caller):
        await asyncio.sleep(0)
        if caller == 2:
            raise ValueError("refused")

    with pytest.raises(ExceptionGroup) as raised:
        await drive(operation, callers=3, seconds=3600)
    assert raised.group_contains(ValueError, match="refused")


def test_percentiles_are_nearest_ranks():
    timing = Timing([number / 1000 for number in range(200, 0, -1)], elapsed=4)
    assert (timing.per_second, timing.percentile_ms(50), timing.percentile_ms(99)) == (50, 100, 198)


def test_one_odd_round_does_not_move_a_figure():
    assert medians([{"a": 1, "b": 900}, {"a": 2, "b": 5}, {"a": 90, "b": 4}]) == {"a": 2, "b": 5}


def test_turnkeeper_is_compared_with_the_best_peer_at_each_load():
    rates = {"turnkeeper": (600, 900), "etcd": (300, 100), "restate": (200, 300)}
    speeds = {
        (name, load): {"turns/s": rate}
        for name in rates
        for load, rate in zip((64, 512), rates[name], strict=True)
    }
    speeds |= {(name, 1): {"p50 ms": p50} for name, p50 in {"turnkeeper": 2, "etcd": 9, "restate": 8}.items()}
    assert ratios(speeds) == {"vs_best_peer": {"64": 2, "512": 3}, "p50_vs_restate": 0.25}


def test_a_ratio_that_was_not_measured_is_null():
    speeds = {("turnkeeper", 64): {"turns/s": 1}, ("etcd", 512): {"turns/s": 1}}
    assert ratios(speeds) == {"vs_best_peer": {"64": None, "512": None}, "p50_vs_restate": None}


def test_a_table_leaves_missing_cells_empty(capsys):
    print_table("Title", [{"name": "a", "n": 1234.5678}, {"name": "b", "ms": 1.234}])
    assert capsys.readouterr().out.splitlines()[3:] == [
        "| name |     n |   ms |",
        "| ---- | ----- | ---- |",
        "| a    | 1,235 |      |",
        "| b    |       | 1.23 |",
    ]


@pytest.mark.parametrize(("option", "value"), [("--systems", "etcd,redis"), ("--callers", "64,0")])
def test_a_bad_option_is_named_before_anything_starts(option, value):
    result = CliRunner().invoke(main, [option, value])
    assert result.exit_code == 2
    assert option in result.output
