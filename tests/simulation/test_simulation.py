"""A brief run of the simulator. For a long one: python -m tests.simulation --steps 10000000"""

import ast
from collections import Counter
from pathlib import Path

from tests.simulation.coverage import EXPECTED
from tests.simulation.world import simulate

SEEDS = range(40)


def test_the_six_promises_hold_under_faults_and_every_event_and_refusal_is_reached():
    coverage = Counter()
    for seed in SEEDS:
        try:
            coverage += simulate(seed).network.coverage
        except Exception as error:
            error.add_note(f"Watch it: python -m tests.simulation --seed {seed} --trace")
            raise
    assert EXPECTED - coverage.keys() == set()


def test_a_seed_always_gives_the_same_history():
    assert simulate(1).network.checksum == simulate(1).network.checksum != simulate(2).network.checksum


def test_the_checker_imports_nothing_of_the_project_but_the_protos():
    imported = set()
    for path in Path(__file__).with_name("checker").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    assert imported == {"collections", "dataclasses", "turnkeeper.v1"}
