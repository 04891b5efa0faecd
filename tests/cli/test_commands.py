import asyncio
import json
import socket
import subprocess
from unittest.mock import Mock

import click
import pytest

from tests.support.waiting import until
from turnkeeper.cli import COMMANDS
from turnkeeper.cli.filters import Filter
from turnkeeper.cli.group import turnkeeper
from turnkeeper.v1 import keeper_pb2

ESCAPE = "\x1b[2J\x9b\u202e"


@pytest.fixture
def as_run(namespace, keeper, tmp_path):
    """Runs commands under the token of a live run that holds `repo`."""
    with keeper.enter("agent", targets="repo") as run:
        yield lambda *words: namespace.cli(*words, environment={"TURNKEEPER_TOKEN": run.token}, cwd=tmp_path)


def lacking_json(command):
    if isinstance(command, click.Group):
        members = (command.get_command(None, name) for name in command.list_commands(None))
        return [name for member in members for name in lacking_json(member)]
    return [] if any("--json" in param.opts for param in command.params) else [command.name]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_takes_json(name):
    assert not lacking_json(turnkeeper.get_command(None, name))


def test_bytes_pass_unchanged_through_stdin_and_arguments(namespace, start):
    start("work", "echo", "--", "cat")
    data = (b"\0\xff\r\n" + "你好".encode()).ljust(1 << 20, b"x")
    assert (
        namespace.cli("send", "echo", "-", "--wait", "--create-agent", input=data, text=False).stdout == data
    )
    assert namespace.cli("send", "echo", b"\xff \xe4", "--wait", text=False).stdout == b"\xff \xe4"
    refused = namespace.cli("send", "echo", "-", input=data + b"x", text=False)
    assert refused.returncode == 3 and b"1 MiB" in refused.stderr


def test_exit_statuses_tell_misuse_from_a_refusal_and_a_missing_server(namespace):
    assert namespace.cli("send", "agent", "hi", "--label", "novalue").returncode == 2
    assert namespace.cli("send", b"\xff", "hi").returncode == 2
    refused = namespace.cli("send", "nobody", "hi", "--json")
    assert (refused.returncode, json.loads(refused.stdout)["reason"]) == (3, "REASON_UNKNOWN_AGENT")
    assert namespace.cli("check", environment={"TURNKEEPER_TOKEN": "gärbled"}).returncode == 3
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        nowhere = {"TURNKEEPER_ADDRESS": f"127.0.0.1:{reserved.getsockname()[1]}"}
        for words in (
            ["send", "agent", "hi", "--wait"],
            ["work", "agent", "--", "cat"],
            ["run", "agent", "true"],
        ):
            missing = namespace.cli(*words, environment=nowhere | {"TURNKEEPER_CONNECT_TIMEOUT": "0.1"})
            assert missing.returncode == 4 and "turnkeeper serve" in missing.stderr


def test_a_waiting_send_says_why_and_fails_when_it_is_cancelled(namespace, keeper, start):
    sending = start("send", "nobody", "hi", "--wait", "--create-agent", stderr=subprocess.PIPE, text=True)
    assert "worker" in sending.stderr.readline()
    assert "turnkeeper work nobody -- CMD" in namespace.cli("ps").stdout
    dispatch = keeper.dispatches()[0].receipt.dispatch
    assert namespace.cli("wait", dispatch, "--timeout", "0").returncode == 1
    assert namespace.cli("cancel", dispatch).stdout == f"cancelled {dispatch}\n"
    assert sending.wait(30) == 1 and "cancelled" in sending.stderr.read()


def test_a_busy_session_refuses_resume_until_it_is_closed(namespace):
    sent = json.loads(namespace.cli("send", "a", "hi", "--session", "s", "--create-agent", "--json").stdout)
    refused = namespace.cli("resume", "a", "more", "--session", "s")
    assert refused.returncode == 3 and sent["receipt"]["dispatch"] in refused.stderr
    assert f"cancelled {sent['receipt']['dispatch']}" in namespace.cli("close", "s", "--agent", "a").stdout


def test_a_parked_message_goes_on_when_it_is_released(namespace, keeper, as_run):
    keeper.policy("other", max_hops=1)
    nested = ["turnkeeper", "send", "other", "hi", "--reply", "none"]
    parked = as_run("run", "middle", "--", *nested).stdout.strip()
    assert f"turnkeeper release {parked}" in namespace.cli("ps").stdout
    assert namespace.cli("release", parked).returncode == 0
    assert "turnkeeper release" not in namespace.cli("ps").stdout


def test_a_command_with_a_token_acts_as_that_run_and_not_as_the_operator(keeper, as_run):
    assert as_run("check", "repo").returncode == 0
    assert as_run("check", "elsewhere").returncode == 3
    assert as_run("policy", "agent", "--max-live", "9").returncode == 3
    sent = as_run("spawn", "other", "task", "--create-agent", "--label", "k=a=b").stdout.strip()
    message = keeper.get_dispatch(sent).message
    assert (message.provenance.source_agent, dict(message.labels)) == ("agent", {"k": "a=b"})


def test_a_failed_effect_is_not_run_again_until_it_is_resolved(namespace, as_run, tmp_path):
    pay = [
        "effect",
        "pay it",
        "--target",
        "repo",
        "--",
        "sh",
        "-c",
        "echo $TURNKEEPER_FENCE >> ledger; exit 9",
    ]
    assert [as_run(*pay).returncode for _ in range(2)] == [1, 3]
    effect = json.loads(namespace.cli("ps", "--json").stdout)["effects"][0]["id"]
    # Pasted whole, the advice must not resolve the effect by itself.
    assert f"turnkeeper resolve '{effect}' STATE\n" in namespace.cli("ps").stdout
    assert namespace.cli("resolve", effect, "succeeded", "--output", "by hand").returncode == 0
    assert as_run(*pay).stdout == "by hand"
    assert int((tmp_path / "ledger").read_text()) > 0
    assert "EFFECT_MISMATCH" in as_run("effect", "pay it", "--target", "repo", "--", "true").stderr


def test_an_effect_that_could_not_start_may_be_tried_again(as_run, tmp_path):
    assert as_run("effect", "k", "--", "./program", "ran").returncode == 1
    (tmp_path / "program").symlink_to("/bin/echo")
    assert as_run("effect", "k", "--", "./program", "ran").stdout == "ran\n"


def test_listings_do_not_pass_on_terminal_escapes(namespace, keeper, as_run):
    as_run("progress", f"step {ESCAPE}\nforged row")
    keeper.send("agent", "hi", key="k\u202e", session="other")
    listings = namespace.cli("ps").stdout + namespace.cli("log").stdout
    assert "step \\x1b[2J\\x9b\\u202e\\nforged row" in listings and "key=k\\u202e" in listings
    assert not set(listings) & set("\x1b\x9b\u202e")


def test_a_policy_is_set_shown_and_handed_back(namespace, keeper):
    assert namespace.cli("policy", "agent").returncode == 3
    assert "300s" in namespace.cli("policy", "agent", "--run-timeout", "5m", "--max-live", "4").stdout
    namespace.cli("policy", "agent", "--unset", "max-live")
    policy = keeper.agents()[0].policy
    assert (policy.max_live, policy.run_timeout_seconds) == (1, 300)


def test_following_the_log_skips_and_repeats_nothing(keeper, start):
    keeper.send("agent", "before", create_agent=True)
    head = len(keeper.events())
    log = start("log", "--follow", "--json", "--last", "2", stdout=subprocess.PIPE)
    lines = [log.stdout.readline(), log.stdout.readline()]
    keeper.send("agent", "after")
    lines.append(log.stdout.readline())
    assert [int(json.loads(line)["position"]) for line in lines] == [head - 1, head, head + 1]


def test_a_command_that_is_already_waiting_outlasts_a_restart(own_server, start):
    environment = own_server.default.environment(TURNKEEPER_CONNECT_TIMEOUT="0")
    sending = start("send", "echo", "hi", "--wait", "--create-agent", env=environment, stdout=subprocess.PIPE)
    with own_server.default.connect_sync() as keeper:
        until(lambda: keeper.dispatches())
    own_server.kill()
    own_server.start()
    worker = start("work", "echo", "--", "cat", env=environment)
    assert (sending.communicate(timeout=30)[0], sending.returncode) == (b"hi", 0)
    worker.terminate()
    assert worker.wait(30) == 0


async def test_a_filter_reads_a_long_log_backwards_a_page_at_a_time(namespace):
    async with namespace.connect() as keeper:
        sent = [await keeper.send("wanted", "first", create_agent=True)]
        sent += await asyncio.gather(*(keeper.send("wanted", n) for n in range(1_100)))
        await keeper.send("other", "hi", create_agent=True)
        await keeper.cancel(sent[0].session)

    with namespace.connect_sync() as keeper:
        everything = keeper.events()
        keeper.events = Mock(wraps=keeper.events)
        for choice in {"agent": "Wanted"}, {"session": sent[0].session}:
            choices = dict.fromkeys(("agent", "session", "key", "label", "target")) | choice
            found = Filter(keeper, [], ["finished"], **choices).between(0, 0, newest_first=True)
            assert list(found) == [event for event in reversed(everything) if event.HasField("finished")]
    assert keeper.events.call_count < 30


@pytest.mark.parametrize(("command", "status", "sent"), [("hi <&- >&- 2>&-", 0, 1), ("- <&-", 1, 0)])
def test_a_closed_output_drops_what_is_printed_and_a_closed_input_is_no_empty_body(
    namespace, command, status, sent
):
    namespace.cli("policy", "echo", "--max-live", "1")
    done = subprocess.run(
        f"turnkeeper send echo {command}",
        shell=True,
        env=namespace.environment(),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)
    with namespace.connect_sync() as keeper:
        assert len(keeper.call(keeper_pb2.ListDispatchesRequest()).dispatches) == sent
