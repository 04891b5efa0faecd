"""The Claude Code hooks, as the processes that the installed `hooks.json` names.

Claude Code itself is not run. Inputs follow the types in `@anthropic-ai/claude-agent-sdk` 0.3.358.
"""

import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import until
from turnkeeper import Receipt

# The fields that each input must have besides the common ones.
REQUIRED = {
    "SessionStart": {"source"},
    "UserPromptSubmit": {"prompt"},
    "PreToolUse": {"tool_name", "tool_input", "tool_use_id"},
    "PostToolUse": {"tool_name", "tool_input", "tool_use_id", "tool_response"},
    "PostToolBatch": {"tool_calls"},
    "SubagentStart": {"agent_id", "agent_type"},
    "SubagentStop": {"agent_id", "agent_type", "agent_transcript_path", "stop_hook_active"},
    "Stop": {"stop_hook_active"},
    "Interrupt": {"source", "reason"},
    "SessionEnd": {"reason"},
}
RULES = ["mcp__jira__*=jira:{issue}", "mcp__erp__order=jira:{ticket}"]


class ClaudeCode:
    """Stands where Claude Code does: the parent of each hook."""

    def __init__(self, namespace, home, **variables):
        self.home, self.session = home, str(uuid.uuid4())
        self.environment = {"HOME": str(home), "CLAUDE_CONFIG_DIR": str(home / "config"), "TMPDIR": str(home)}
        rules = [word for rule in RULES for word in ("--target", rule)]
        namespace.cli(
            "adapter", "install", "claude-code", *rules, environment=self.environment | variables, check=True
        )
        self.plugin = home / "config" / "skills" / "turnkeeper"
        self.hooks = json.loads((self.plugin / "hooks" / "hooks.json").read_text())["hooks"]
        self.environment |= {"PATH": os.environ["PATH"], "CLAUDE_ENV_FILE": str(home / "environment")}

    def input(self, name, agent=None, **fields):
        fields |= {"agent_id": agent, "agent_type": "general-purpose"} if agent else {}
        assert REQUIRED[name] <= fields.keys()
        common = {"session_id": self.session, "transcript_path": "transcript.jsonl", "cwd": str(self.home)}
        return json.dumps(common | {"hook_event_name": name} | fields)

    def run(self, name, text):
        command = self.hooks[name][0]["hooks"][0]["command"]
        return subprocess.run(
            command, shell=True, input=text, env=self.environment, capture_output=True, text=True
        )

    def hook(self, name, agent=None, **fields):
        ended = self.run(name, self.input(name, agent, **fields))
        assert ended.returncode == 0, ended.stderr
        output = json.loads(ended.stdout or "{}")
        assert "systemMessage" not in output
        assert output.get("hookSpecificOutput", {}).get("permissionDecision", "deny") == "deny"
        return output.get("hookSpecificOutput", output)

    def before(self, tool, agent=None, call=None, **arguments):
        return self.hook(
            "PreToolUse", agent, tool_name=tool, tool_input=arguments, tool_use_id=call or uuid.uuid4().hex
        )

    def denial(self, tool, agent=None, **arguments):
        return self.before(tool, agent, **arguments).get("permissionDecisionReason")

    def launched(self, agent_id, by=None):
        response = {
            "status": "async_launched",
            "agentId": agent_id,
            "description": "",
            "prompt": "",
            "outputFile": "",
        }
        self.hook(
            "PostToolUse", by, tool_name="Agent", tool_input={}, tool_use_id=agent_id, tool_response=response
        )

    def launch(self, agent_id, prompt, by=None):
        assert not self.denial("Agent", by, call=agent_id, description="Help", prompt=prompt)
        self.hook("SubagentStart", agent_id)
        self.launched(agent_id, by)

    def stop(self, agent_id, answer):
        fields = {"stop_hook_active": False, "agent_transcript_path": "agent.jsonl"}
        self.hook("SubagentStop", agent_id, last_assistant_message=answer, **fields)

    def shell(self, command):
        script = f". {self.environment['CLAUDE_ENV_FILE']}\n{command}"
        return subprocess.run(
            script, shell=True, env=self.environment, cwd=self.home, capture_output=True, text=True
        )

    def sidecars(self):
        return list(self.home.glob("turnkeeper-*/*/socket"))


@pytest.fixture
def claude(namespace, tmp_path):
    claude = ClaudeCode(namespace, tmp_path)
    claude.hook("SessionStart", source="startup")
    assert claude.hook("UserPromptSubmit", prompt="Look into OPS-17.") == {}
    yield claude
    claude.hook("SessionEnd", reason="other")
    until(lambda: not claude.sidecars())


@pytest.fixture
def keeper(namespace):
    with namespace.connect_sync() as connected:
        yield connected


def unfinished(keeper):
    return {each.message.body.data.decode(): each for each in keeper.dispatches(bodies=True)}


def test_the_false_completion_makes_one_comment_and_one_order(claude, keeper):
    claude.launch("support", "Handle OPS-17.")
    claude.launch("nested", "Investigate OPS-17.", by="support")
    claude.stop("support", "Completed.")

    work = unfinished(keeper)
    support, nested = work["Handle OPS-17."], work["Investigate OPS-17."]
    assert (support.child, Receipt(support.receipt).state) == (True, "waiting")
    assert support.message.provenance.cause == work["Look into OPS-17."].receipt.dispatch
    assert (nested.child, nested.message.provenance.cause) == (True, support.receipt.dispatch)
    assert "still running: nested" in claude.before("Read", file_path="notes")["additionalContext"]

    assert "still running: nested" in claude.denial("SendMessage", to="support", message="Go on.")
    assert "still running: nested" in claude.denial(
        "Agent", resume="support", description="Go", prompt="Go on."
    )
    assert "duplicate" in claude.denial("Agent", description="Again", prompt="Handle OPS-17.")

    claude.launch("second", "Please take care of ticket OPS-17.")
    actions = [("mcp__jira__add_comment", {"issue": "OPS-17"}), ("mcp__erp__order", {"ticket": "ops-17"})]
    denials = {
        who: [claude.denial(tool, who, **given) for tool, given in actions] for who in ("nested", "second")
    }
    assert denials["nested"] == [None, None]
    assert all(nested.run.id in denial for denial in denials["second"])
    until(
        lambda: (
            "jira:OPS-17" in claude.before("Read", "nested", file_path="notes").get("additionalContext", "")
        )
    )

    claude.stop("nested", "Ordered the part.")
    assert keeper.wait(support.receipt.dispatch, timeout=30).state == "completed"
    assert claude.denial("SendMessage", to="support", message="Sum up.") is None
    assert unfinished(keeper)["Sum up."].receipt.session == support.receipt.session


def test_of_equal_launches_at_once_one_starts_and_parallel_subagents_are_told_apart(claude, keeper):
    def launch(call):
        return claude.denial("Agent", call=call, description=call, prompt=f"Review {call[0]}.")

    with ThreadPoolExecutor() as hooks:
        calls = ["a1", "a2", "a3", "b1"]
        started = [call for call, denial in zip(calls, hooks.map(launch, calls), strict=True) if not denial]
    assert [call[0] for call in started] == ["a", "b"]
    work = unfinished(keeper)

    for call in reversed(started):
        claude.launched(call)
        claude.stop(call, f"Reviewed {call[0]}.")
    assert [keeper.wait(work[f"Review {x}."].receipt.dispatch).outcome.text for x in "ab"] == [
        "Reviewed a.",
        "Reviewed b.",
    ]
    assert launch("a4") is None

    claude.hook("PostToolBatch", tool_calls=[{"tool_name": "Agent", "tool_input": {}, "tool_use_id": "a4"}])
    assert launch("a5") is None, "a launch that the user turned down is no duplicate"


def test_a_file_has_one_holder_by_any_path_and_a_waiting_parent_lends_it(claude, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    claude.launch("background", "Tidy up.")
    assert claude.denial("Write", file_path=str(tmp_path / "plan.md"), content="") is None

    assert "TARGET_HELD" in claude.denial("Edit", "background", file_path="link/plan.md")
    assert claude.denial("Read", "background", file_path="plan.md") is None
    assert claude.denial("Write", file_path="deep/" * 120 + "plan.md", content="") is None

    assert (
        claude.denial("Agent", description="Edit", prompt="Edit the plan.", run_in_background=False) is None
    )
    assert claude.denial("Edit", "foreground", file_path="plan.md") is None
    claude.stop("foreground", "Edited.")
    assert claude.denial("Edit", file_path="plan.md") is None

    claude.hook("Interrupt", source="user", reason="stop")
    assert claude.denial("Edit", "background", file_path="plan.md") is None


def test_each_shell_command_gets_its_own_runs_token_and_the_model_sees_none(claude, keeper, namespace):
    claude.launch("builder", "Build.")
    command = 'printf %s "$TURNKEEPER_TOKEN"'

    assert claude.before("Bash", command=command) == {}
    rewritten = claude.before("Bash", "builder", command=command)["updatedInput"]["command"]

    tokens = [claude.shell(each).stdout for each in (command, rewritten)]
    assert [keeper.adopt(token).check().agent for token in tokens] == [
        "claude-code",
        "claude-code/general-purpose",
    ]
    assert tokens[1] not in rewritten
    assert claude.sidecars()[0].parents[1].stat().st_mode & 0o777 == 0o700
    claude.hook("Stop", stop_hook_active=False)
    assert claude.shell(command).stdout == ""


def test_a_cancelled_turn_can_call_no_tool_until_the_next_prompt(claude, keeper):
    keeper.cancel(unfinished(keeper)["Look into OPS-17."].receipt.dispatch)

    assert "stopped" in claude.denial("Bash", command="make deploy")
    claude.hook("Stop", stop_hook_active=False)
    assert claude.hook("UserPromptSubmit", prompt="Go on.") == {}
    assert claude.denial("Bash", command="make deploy") is None


def test_a_second_process_cannot_resume_a_live_session_and_takes_its_runs_with_it(claude, keeper):
    def in_a_process_that_then_ends(name, **fields):
        command = claude.hooks[name][0]["hooks"][0]["command"]
        parent = [
            sys.executable,
            "-c",
            "import subprocess, sys; subprocess.run(sys.argv[1], shell=True)",
            command,
        ]
        return json.loads(
            subprocess.check_output(
                parent, input=claude.input(name, **fields).encode(), env=claude.environment
            )
        )

    refusal = in_a_process_that_then_ends("UserPromptSubmit", prompt="Me too.")
    assert refusal["decision"] == "block" and "BUSY" in refusal["reason"]

    claude.hook("Stop", stop_hook_active=False)
    assert in_a_process_that_then_ends("UserPromptSubmit", prompt="Now me.") == {}
    until(lambda: not keeper.dispatches() and len(claude.sidecars()) == 1)
    assert [each.message.body.data for each in keeper.dispatches(unsuccessful=True, bodies=True)] == [
        b"Now me."
    ]


def test_it_fails_closed_and_names_the_cause(namespace, tmp_path):
    claude = ClaudeCode(namespace, tmp_path, TURNKEEPER_ADDRESS=f"unix:{tmp_path}/no-server")
    claude.environment["TURNKEEPER_CONNECT_TIMEOUT"] = "0.1"
    call = claude.input("PreToolUse", tool_name="Bash", tool_input={"command": "ls"}, tool_use_id="1")

    assert "Turnkeeper is unavailable" in claude.hook("UserPromptSubmit", prompt="Hello.")["reason"]
    assert "Turnkeeper is unavailable" in claude.denial("Bash", command="ls")
    assert [claude.run(name, "{").returncode for name in ("PreToolUse", "Stop")] == [2, 1]
    claude.hook("SessionEnd", reason="other")
    until(lambda: not claude.sidecars())

    claude.environment["TURNKEEPER_ADDRESS"] = "127.0.0.1:99999"
    broken = claude.run("PreToolUse", call)
    assert broken.returncode == 2 and "is not HOST:PORT" in broken.stderr

    (tmp_path / f"turnkeeper-{os.getuid()}").chmod(0o755)
    exposed = claude.run("PreToolUse", call)
    assert exposed.returncode == 2 and "mode 700" in exposed.stderr
