import json
import subprocess

import pytest

from tests.forensics.plays import COMMIT, cli
from tests.support.server import TURNKEEPER


def events(namespace, *filters):
    shown = cli(namespace, "log", "--json", *filters)
    assert shown.exit_code == 0, shown.stderr
    return list(map(json.loads, shown.stdout.splitlines()))


def test_each_filter_gives_all_the_events_of_the_work_that_it_names(played):
    everything = events(played)
    [admitted] = [e for e in everything if e.get("admitted", {}).get("work", {}).get("key") == "batch-D"]
    own = [event for event in everything if event.get("dispatch") == admitted["dispatch"]]
    assert events(played, "--key", "batch-D") == events(played, admitted["dispatch"]) == own
    assert events(played, "--label", "batch=D", "--agent", " Builder") == own
    assert events(played, "--key", "batch-D", "--last", 2) == own[-2:]
    assert (
        events(played, "--key", "batch-D", "--since", own[1]["position"], "--until", own[2]["position"])
        == own[1:3]
    )
    assert all(event in events(played, "--session", admitted["admitted"]["session"]) for event in own)
    assert [event["noted"]["what"] for event in events(played, "--label", f"commit={COMMIT}")] == ["git.move"]


def test_filters_combine(played):
    refusals = [event["refused"]["reason"] for event in events(played, "--kind", "refused")]
    assert refusals == ["REASON_BUSY", "REASON_TARGET_HELD", "REASON_STALE_TOKEN"]
    assert len(events(played, "--kind", "refused", "--target", "jira:OPS-17")) == 1
    assert len(events(played, "--kind", "refused", "--agent", "support")) == 2
    assert events(played, "--since", "1h ago") == events(played) and not events(played, "--until", "1h")


@pytest.mark.parametrize(
    "misuse", [("--kind", "x"), ("--label", "x"), ("--since", "soon"), ("--export", "x", "--agent", "a")]
)
def test_misuse_exits_2(played, misuse):
    assert cli(played, "log", *misuse).exit_code == 2


def test_a_filter_holds_while_following(namespace):
    with namespace.connect_sync() as keeper:
        first = keeper.send("wanted", "1", create_agent=True)
        command = [TURNKEEPER, "log", "-f", "--agent", "wanted", "--kind", "admitted", "--kind", "finished"]
        with subprocess.Popen(command, env=namespace.environment(), stdout=subprocess.PIPE, text=True) as log:
            try:
                assert f"{first.dispatch} admitted" in log.stdout.readline()
                keeper.send("other", "2", create_agent=True)
                keeper.cancel(first.dispatch)
                assert f"{first.dispatch} finished" in log.stdout.readline()
            finally:
                log.kill()
