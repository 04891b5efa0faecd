"""`work` and `run`, with real process groups and a real terminal."""

import json
import os
import select
import signal
import subprocess
import sys

import pytest

import turnkeeper
from tests.support.waiting import until
from turnkeeper.v1 import types_pb2

FAMILY = "sleep 600 & echo $$ $! > pids.tmp; mv pids.tmp pids; wait"
STUBBORN_FAMILY = f"trap '' TERM; {FAMILY}"


def family(folder):
    until((folder / "pids").exists)
    return [int(pid) for pid in (folder / "pids").read_text().split()]


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_a_failing_command_fails_its_dispatch_with_its_stderr(keeper, start):
    start("work", "agent", "--", "sh", "-c", "echo no disk >&2; exit 7")
    with pytest.raises(turnkeeper.NotCompleted, match=r"status 7\.\nno disk"):
        keeper.ask("agent", "x" * (1 << 20), create_agent=True)
    assert keeper.agents()[0].policy.attempts == 1


def test_too_much_output_fails_the_dispatch(keeper, start):
    start("work", "agent", "--", "head", "-c", "3000000", "/dev/zero")
    with pytest.raises(turnkeeper.NotCompleted, match="1 MiB"):
        keeper.ask("agent", "go", create_agent=True)


def test_a_missing_program_is_misuse_before_any_work_is_taken(namespace, keeper):
    assert namespace.cli("work", "agent", "--", "no-such-program").returncode == 2
    assert not keeper.agents()


def test_a_wake_starts_the_command_again_with_the_outcomes(keeper, start):
    keeper.policy("child", max_live=1)
    start("work", "child", "--raw", "--", "tr", "a-z", "A-Z")
    script = 'if grep -q \'"wake"\' "$TURNKEEPER_RUN_FILE"; then cat; else turnkeeper spawn child task; fi'
    start("work", "parent", "--", "sh", "-c", script)
    prompt = keeper.ask("parent", "go", create_agent=True).text
    assert prompt.startswith("go\n") and 'agent="child"' in prompt and prompt.endswith("> TASK\n")


def test_the_command_gets_the_token_but_not_the_key(namespace):
    script = 'cat "$TURNKEEPER_RUN_FILE"; test -z "$TURNKEEPER_KEY" && turnkeeper check >&2'
    ran = namespace.cli(
        "run", "agent", "--", "sh", "-c", script, environment={"TURNKEEPER_KEY": namespace.server.key}
    )
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["agent"] == "agent" and "token" not in json.loads(ran.stdout)


def test_the_group_is_gone_before_a_stop_is_confirmed(keeper, start, tmp_path):
    start("work", "agent", "--", "sh", "-c", STUBBORN_FAMILY)
    receipt = keeper.send("agent", "go", create_agent=True)
    pids = family(tmp_path)
    assert keeper.cancel(receipt, wait=True).stops[0].end == types_pb2.RUN_END_CONFIRMED
    assert not any(map(alive, pids))


def test_what_the_command_left_running_is_gone_before_it_completes(keeper, start):
    start("work", "agent", "--", "sh", "-c", "sleep 600 & echo $!")
    assert not alive(keeper.ask("agent", "go", create_agent=True).json())


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("supervisor", ["work", "run"])
def test_the_group_is_gone_before_another_run_starts(keeper, start, tmp_path, supervisor, fate):
    process = start(supervisor, "agent", "--lease", "1.5", "--", "sh", "-c", STUBBORN_FAMILY)
    if supervisor == "work":
        keeper.send("agent", "go", create_agent=True)
    pids = family(tmp_path)
    process.send_signal(fate)
    with keeper.enter("agent"):
        assert not any(map(alive, pids))


def test_run_passes_on_stdin_stdout_and_the_exit_status(namespace):
    ran = namespace.cli("run", "agent", "--", "sh", "-c", "cat; exit 42", input="through")
    assert (ran.returncode, ran.stdout) == (42, "through")


def test_run_is_refused_while_busy_and_passes_signals_on(namespace, start, tmp_path):
    holder = start("run", "agent", "--", "sh", "-c", f"trap 'exit 5' TERM; {FAMILY}")
    family(tmp_path)
    assert namespace.cli("run", "agent", "--if-busy", "refuse", "--", "true").returncode == 3
    holder.terminate()
    assert holder.wait(30) == 5


def test_run_nests_under_another_agents_run(namespace):
    inner = ["turnkeeper", "run", "inner", "--target", "repo", "--", "turnkeeper", "check", "repo"]
    assert "of inner is live" in namespace.cli("run", "outer", "--target", "repo", "--", *inner).stdout


def test_run_has_the_terminal_and_follows_job_control(namespace):
    controller, terminal = os.openpty()
    login = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '--noediting', '-i'])"
    environment = namespace.environment(PS1="ready$ ", HISTFILE="")
    shell = subprocess.Popen([sys.executable, "-c", login], stdin=terminal, env=environment)
    os.close(terminal)

    def type_and_see(keys, expected):
        os.write(controller, keys)
        screen = b""
        while expected not in screen:
            assert select.select([controller], [], [], 30)[0], screen
            screen += os.read(controller, 4096)

    try:
        type_and_see(b"", b"ready$ ")
        type_and_see(b"turnkeeper run agent -- tr a-z A-Z\nfirst\n", b"FIRST")
        type_and_see(b"\x1a", b"Stopped")
        type_and_see(b"fg\nsecond\n", b"SECOND")
        type_and_see(b"\x03", b"ready$ ")
        type_and_see(b"echo status=$?\n", b"status=130")
    finally:
        os.close(controller)
        shell.kill()
        shell.wait()


def test_a_queued_run_gives_up_its_place_when_it_is_terminated(keeper, start):
    with keeper.enter("agent"):
        queued = start("run", "agent", "--lease", "1h", "--", "true")
        until(lambda: len(keeper.dispatches()) == 2)
        queued.terminate()
        until(lambda: len(keeper.dispatches()) == 1)


def test_a_killed_supervisor_leaves_no_prompt_on_disk(namespace, start, tmp_path):
    process = start("run", "agent", "--", "sh", "-c", FAMILY, env=namespace.environment(TMPDIR=str(tmp_path)))
    family(tmp_path)
    (run_file,) = tmp_path.glob("turnkeeper-*.json")
    process.kill()
    until(lambda: not run_file.exists())
