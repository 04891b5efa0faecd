"""QwenPaw's tools for talking to other agents, as calls of the current run."""

from __future__ import annotations

import copy
import re
from typing import TYPE_CHECKING, Any

from qwenpaw.agents.tools.agent_management import normalize_id
from qwenpaw.tool_calls import cancellable_wait

import turnkeeper
from turnkeeper.adapters.qwenpaw.inbox import is_own, workspaces
from turnkeeper.adapters.turns import PATIENCE_SECONDS
from turnkeeper.prompts import render_outcome

if TYPE_CHECKING:
    from turnkeeper import Keeper, Receipt, Run

_CHAT_SECONDS = 300
_SESSION_ID = re.compile(r"s_[0-9a-f]{13}")

_RULES = (
    " All of your messages to one agent go to the same session, so it remembers the earlier ones. Each agent"
    " has one run at a time. A message to a busy agent queues and is never dropped, so do not send it again."
    " A duplicate joins the first: the same text in this turn while the first is unfinished, or the same"
    " `key` in any turn. People see its progress in Turnkeeper's console, and closing the session there"
    " stops its run."
)
_DESCRIPTIONS = {
    "chat_with_agent": "Send a message to another agent and wait for its answer." + _RULES,
    "submit_to_agent": (
        "Give another agent a background task, or report back to it, and go on at once."
        " `check_agent_task` gives the progress and the result." + _RULES
    ),
}
_SUBAGENTS = "\n\nA subagent with the same task as one that is still running joins it, and gets its result."
_PARAMETERS = {
    "session_id": {
        "type": ["string", "null"],
        "description": "Leave out, unless this continues a fork: then the id from its [SESSION: ...] line.",
    },
    "fork": {
        "type": "boolean",
        "description": "Start another conversation, with no memory of the usual one. A fork is not another"
        " instance of the agent: it still waits for the agent's one run.",
    },
    "key": {
        "type": "string",
        "description": "A name for this piece of work, such as batch-C. Work under one key is done once,"
        " however it is worded. Give every task one.",
    },
}


def described(tool: dict[str, Any]) -> dict[str, Any]:
    """A tool's schema, saying what the tool does now."""
    name = tool.get("function", {}).get("name")
    if name not in (*_DESCRIPTIONS, "spawn_subagent"):
        return tool
    tool = copy.deepcopy(tool)
    function = tool["function"]
    if name == "spawn_subagent":
        function["description"] += _SUBAGENTS
    else:
        function["description"] = _DESCRIPTIONS[name]
        function["parameters"]["properties"] |= copy.deepcopy(_PARAMETERS)
    return tool


async def answer(keeper: Keeper, run: Run, tool: str, arguments: dict[str, Any]) -> str | None:
    """The tool's result, or None if the call is QwenPaw's own to make."""
    if tool == "check_agent_task":
        task = normalize_id(arguments["task_id"])
        return await _check(keeper, task) if task.startswith("d_") else None
    if tool not in _DESCRIPTIONS:
        return None
    agent, text = normalize_id(arguments["to_agent"]), arguments["text"]
    if agent not in workspaces():
        return f"ERROR: There is no running agent {agent!r}. `list_agents` names them."
    if not text:
        return "ERROR: `text` is empty."
    options: dict[str, Any] = {
        "session": await _session(keeper, run, normalize_id(arguments.get("session_id"))),
        "fork": str(arguments.get("fork")).lower() == "true",
        "key": str(arguments.get("key") or ""),
        "source_tool": tool,
        "create_agent": True,
    }
    try:
        if tool == "submit_to_agent":
            if limit := arguments.get("task_timeout"):
                options["labels"] = {"timeout_seconds": str(_seconds(limit))}
            return _status(await run.send(agent, text, reply="none", **options))
        seconds = _seconds(arguments.get("timeout") or _CHAT_SECONDS)
        receipt = await cancellable_wait(
            run.send(agent, text, reply="inline", timeout=seconds, **options),
            fallback_secs=seconds + PATIENCE_SECONDS,
            as_kill_deadline=True,
        )
    except turnkeeper.KeyUsed as used:
        return f"{used}\n\n{render_outcome(used.outcome)}" if used.outcome else str(used)
    return _status(receipt) + (
        "" if receipt.outcome else "\nYou will be woken with the answer. End your turn."
    )


def _seconds(value: Any) -> float:
    if not 0 < (seconds := float(value)) < float("inf"):
        raise ValueError(f"A timeout must be a positive number of seconds, not {value!r}.")
    return seconds


async def _session(keeper: Keeper, run: Run, given: str | None) -> str | None:
    """QwenPaw keeps each sender's chats apart, so an agent may name only its own and the one that wrote."""
    if not given:
        return None
    if not _SESSION_ID.fullmatch(given):
        return f"from/{run.agent}/{given}"
    if given == run.provenance.source_session:
        return given
    if not any(session.made_by == run.agent for session in await keeper.sessions(session=given)):
        raise turnkeeper.Forbidden(f"{given} is not one of your sessions. Leave `session_id` out.")
    return given


async def _check(keeper: Keeper, task: str) -> str:
    dispatch = await keeper.get_dispatch(task)
    receipt = turnkeeper.Receipt(dispatch.receipt)
    if not (is_own(receipt.agent) and (dispatch.child or not dispatch.entered)):
        raise turnkeeper.Forbidden(f"{task} is not a task of one of QwenPaw's agents.")
    progress = "" if receipt.outcome else dispatch.run.progress
    return _status(receipt) + (progress and f"\nProgress: {progress}")


def _status(receipt: Receipt) -> str:
    lines = [f"[TASK_ID: {receipt.dispatch}]", f"[SESSION: {receipt.session}]", f"[STATUS: {receipt.state}]"]
    if receipt.fold:
        lines.append("This was a duplicate. It joined the first, and nothing new was started.")
    if receipt.outcome:
        return "\n".join([*lines, "", render_outcome(receipt.outcome)])
    lines.append("It is stored. This is a receipt, not its answer.")
    return "\n".join([*lines, *(blocker.message for blocker in receipt.blockers)])
