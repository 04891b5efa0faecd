"""Command lines as people type them."""

import json
import subprocess
from datetime import date, datetime, time, timedelta

import click
import pytest

from turnkeeper.cli.group import turnkeeper
from turnkeeper.cli.invocation import SECONDS
from turnkeeper.cli.moments import TIME


def parsed(name, *words):
    group = click.Context(turnkeeper, **turnkeeper.context_settings)
    return turnkeeper.get_command(group, name).make_context(name, list(words), group).params


@pytest.mark.parametrize("body", ["- one\n- two", "-5 degrees", "-5", "---\ntitle: x", "--help me out", "-"])
def test_a_body_may_start_with_a_dash(body):
    params = parsed("send", "--key", "-1 k", "agent", body, "--wait")

    assert (params["body"], params["key"], params["wait"]) == (body, "-1 k", True)


def test_a_mistyped_option_is_never_sent_as_the_body():
    with pytest.raises(click.NoSuchOption):
        parsed("send", "agent", "--wiat")
    assert parsed("send", "agent", "--", "--wiat")["body"] == "--wiat"


@pytest.mark.parametrize("dashes", [[], ["--"]])
@pytest.mark.parametrize("name", ["run", "work", "effect"])
def test_the_options_after_cmd_are_its_own(name, dashes):
    cmd = ("curl", "--json", "{}", "-h", "--", "-1")

    params = parsed(name, "name", *dashes, *cmd)

    assert (params["cmd"], params["as_json"]) == (cmd, False)


def test_options_and_choices_may_be_spelled_as_the_log_and_refusals_spell_them():
    params = parsed("send", "agent", "hi", "--create_agent", "--if_busy", "Steer")

    assert (params["create_agent"], params["if_busy"]) == (True, "steer")
    assert parsed("log", "--kind", "run-ended", "--kind", "run_ended", "-n5")["kinds"] == ("run_ended",) * 2


def test_a_label_with_two_values_is_refused():
    with pytest.raises(click.BadParameter, match="twice"):
        parsed("send", "agent", "hi", "--label", "a = b", "--label", "a=c")


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        " 90 ": 90,
        ".5": 0.5,
        "500ms": 0.5,
        "5 min": 300,
        "1h30m": 5400,
        "1H 5s": 3605,
        "2 days": 172800,
    }.items(),
)
def test_a_duration_may_be_spelled_out(text, seconds):
    assert SECONDS(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "-1", "nan", "inf", "1,5", "1h30", "6M", "6M ago", "1 month", "9" * 400]
)
@pytest.mark.parametrize("kind", [SECONDS, TIME], ids=["duration", "time"])
def test_a_doubtful_duration_is_refused(kind, text):
    with pytest.raises(click.BadParameter):
        kind(text)


def test_a_time_may_be_of_today_or_yesterday():
    def at(days_ago, *clock):
        return datetime.combine(date.today() - timedelta(days_ago), time(*clock)).timestamp() * 1e6

    assert [TIME(text).value for text in ("9:05", "Today", "yesterday")] == [at(0, 9, 5), at(0), at(1)]
    assert TIME("2 Hours ago").value < TIME("119m").value


def test_help_is_also_a_command(namespace):
    assert "Start here" in namespace.cli("help").stdout
    assert "Gate REPO" in namespace.cli("help", "gate", "git", "install").stdout


def test_a_keys_agents_may_have_commas_between_them(namespace):
    made = namespace.cli("key", "create", "pair", "--role", "Worker", "--agent", "a, b", "--json")

    assert json.loads(made.stdout)["key"]["agents"] == ["a", "b"]


def test_a_log_filter_that_matches_nothing_says_so(namespace):
    shown = namespace.cli("log", "--session", "nightly")

    assert (shown.returncode, shown.stdout) == (0, "") and "turnkeeper why" in shown.stderr


def test_output_that_cannot_be_written_fails_with_the_cause(start, tmp_path):
    (tmp_path / "output").touch()
    with open(tmp_path / "output") as read_only:
        listing = start("ps", stdout=read_only, stderr=subprocess.PIPE, text=True)

    assert (listing.stderr.read(), listing.wait(30)) == ("turnkeeper: [Errno 9] Bad file descriptor\n", 1)
