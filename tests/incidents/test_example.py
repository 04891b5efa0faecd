"""examples/shadow_instances, as its README says to run it."""

import re
import subprocess
import sys

from tests.support.manual import ROOT

EXAMPLE = ROOT / "examples" / "shadow_instances"


def test_two_workers_take_turns_on_a_real_repository_and_the_thawed_one_cannot_commit(namespace):
    played = subprocess.run(
        [sys.executable, EXAMPLE / "play.py"],
        env=namespace.environment(),
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert played.returncode == 0, played.stderr
    assert "Traceback" not in played.stderr
    counts = """
Sessions of programmer: 1
Most live runs at once: 1
Batches built: C D E
Commits: Start, Merge batch C, Merge batch D, Merge batch E
"""
    assert counts in played.stdout
    assert counts in (EXAMPLE / "README.md").read_text()
    [frozen] = re.findall(r"(worker-\d) freezes", played.stdout)
    [committer] = re.findall(r"(worker-\d) commits batch D", played.stdout)
    assert committer != frozen
    assert f"{frozen} cannot commit batch D: turnkeeper: refused (STALE_TOKEN)" in played.stdout
