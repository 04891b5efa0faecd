"""One Claude Code session's hooks, as runs. No answer says "allow": that would skip the user's prompt."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import turnkeeper
from turnkeeper.adapters.claude_code.actors import Actor, Actors
from turnkeeper.adapters.claude_code.tokens import ShellTokens
from turnkeeper.adapters.turns import Pools, Turn, as_child, explained, report

if TYPE_CHECKING:
    from pathlib import Path

    from turnkeeper.adapters.claude_code.targets import Targets

Event = dict[str, Any]

# One name stands for all of a user's windows, and one for all subagents of a type.
_AGENT, _AT_ONCE = "claude-code", 64
_LAUNCHERS = ("Agent", "Task")
# A hook cannot wait for long, so a turn that must queue is refused after this.
_QUEUE_SECONDS = 20
_TAKES_CONTEXT = ("UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure")


class _Denied(Exception):
    """A refusal, with what it means in Claude Code's own terms."""

    def __init__(self, refusal: Exception, *advice: str) -> None:
        super().__init__(" ".join(filter(None, [explained(refusal), *advice])))


class Session:
    def __init__(self, keeper: turnkeeper.Keeper, folder: Path, targets: Targets) -> None:
        self._keeper, self._targets = keeper, targets
        self._pools, self._tokens, self._actors = Pools(keeper), ShellTokens(folder), Actors(_AGENT)
        # By `tool_use_id`: the caller of a launch or a resume that has not returned, and its subagent.
        self._starting: dict[str, tuple[Actor, Actor]] = {}

    async def answer(self, event: Event) -> Event:
        name = event["hook_event_name"]
        try:
            actor = self._actors.main
            if "agent_id" in event:
                actor = await self._actors.find(event["agent_id"], event.get("agent_type", ""))
                actor.started = True
            self._actors.main.session = event["session_id"]
            specific = await HOOKS[name](self, actor, event) or {}
        except Exception as error:
            reason = str(error) if isinstance(error, _Denied) else explained(error)
            if name == "UserPromptSubmit":
                return {"decision": "block", "reason": reason}
            if name != "PreToolUse":
                return {"systemMessage": reason}
            specific = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        else:
            if name in _TAKES_CONTEXT and (news := _news(actor)):
                specific["additionalContext"] = news
        return {"hookSpecificOutput": {"hookEventName": name} | specific} if specific else {}

    async def close(self) -> None:
        async def close(actor: Actor) -> None:
            if actor.parent and actor.session:
                with suppress(turnkeeper.TurnkeeperError):
                    await self._keeper.close(actor.session)
            await self._end(actor, "Claude Code's session ended.", failed=True)

        await asyncio.gather(*map(close, [self._actors.main, *self._actors.subagents]))

    async def _prompted(self, actor: Actor, event: Event) -> None:
        if actor.turn and actor.turn.run.stopped:
            await self._end(actor, "")
        source = event.get("source", "user")
        await self._run(actor, event["prompt"], sender=None if source in ("user", "sdk") else _AGENT)

    async def _subagent_started(self, actor: Actor, event: Event) -> None:
        await self._run(actor)

    async def _before_tool(self, actor: Actor, event: Event) -> Event | None:
        tool, arguments, call = event["tool_name"], event["tool_input"], event["tool_use_id"]
        run = await self._run(actor)
        await report(run, f"calling {tool}")
        for target in self._targets.of(tool, arguments, event["cwd"]):
            await run.check(target, take=True)
        addressed = arguments.get("to" if tool == "SendMessage" else "resume")
        resumed = self._actors.known.get(str(addressed)) if tool in (*_LAUNCHERS, "SendMessage") else None
        if resumed and not actor.descends_from(resumed):
            await self._resume(
                actor, resumed, call, str(arguments.get("prompt") or arguments.get("message", ""))
            )
        elif tool in _LAUNCHERS:
            await self._launch(actor, call, arguments)
        elif tool == "Bash" and (prefix := self._tokens.begin(run, call)):
            return {"updatedInput": arguments | {"command": prefix + arguments["command"]}}
        return None

    async def _after_tool(self, actor: Actor, event: Event) -> None:
        response = event["tool_response"] if isinstance(event.get("tool_response"), dict) else {}
        if response.get("success") is False:
            return await self._tool_failed(actor, event)
        self._tokens.finish(event["tool_use_id"])
        if starting := self._starting.pop(event["tool_use_id"], None):
            _, subagent = starting
            subagent.started = True
            if response.get("status") == "remote_launched":
                await self._end(subagent, "It was launched elsewhere, out of these hooks' sight.")
            elif "agentId" in response:
                await self._actors.name(subagent, response["agentId"])
        stopped = event["tool_name"] == "TaskStop" and self._actors.known.get(
            event["tool_input"].get("task_id")
        )
        if stopped:
            await self._end(stopped, "It was stopped with TaskStop.", failed=True)

    async def _tool_failed(self, actor: Actor, event: Event) -> None:
        """A call that the user turns down has no hook of its own, and is over when its batch is."""
        for call in event.get("tool_calls", [event]):
            self._tokens.finish(call["tool_use_id"])
            if starting := self._starting.pop(call["tool_use_id"], None):
                await self._end(starting[1], "Its launch failed or was turned down.", failed=True)

    async def _stopped(self, actor: Actor, event: Event) -> None:
        name = event["hook_event_name"]
        if name in ("StopFailure", "Interrupt"):
            return await self._end(actor, f"{name}: {event.get('error') or event.get('reason')}", failed=True)
        await self._end(actor, event.get("last_assistant_message", ""))
        if actor.parent and (live := self._live_descendants(actor)):
            actor.parent.untold.append(
                f"Subagent {actor.agent_id} has stopped, but it is not finished. {live}"
            )
        if name == "Stop" and event.get("background_tasks") == []:
            for subagent in self._actors.subagents:
                await self._end(subagent, "It is gone, with no SubagentStop.", failed=True)

    async def _session_ended(self, actor: Actor, event: Event) -> None:
        """The sidecar closes the session after it has answered, since Claude Code does not wait for long."""

    async def _run(self, actor: Actor, prompt: str = "", sender: str | None = _AGENT) -> turnkeeper.Run:
        """The actor's run. Claude Code also wakes an actor by itself, such as with a child's result."""
        async with actor.lock:
            if actor.turn is None:
                caller: turnkeeper.Caller = self._keeper
                options: dict[str, Any] = {
                    "sender": sender,
                    "session": actor.session,
                    "timeout": _QUEUE_SECONDS,
                }
                if actor.parent is None:
                    options["if_busy"] = "refuse"  # Another process has resumed the same session.
                elif not actor.session:
                    options = {
                        "child": True,
                        "allow_duplicate": True,
                        "timeout": _QUEUE_SECONDS,
                        "sender": sender,
                    }
                    if actor.parent.turn:
                        caller = self._keeper.adopt(actor.parent.turn.run.token)
                        options |= {"sender": None, "reply": "none"}
                await self._enter(actor, caller, prompt, options)
            assert actor.turn
            return actor.turn.run

    async def _enter(
        self, actor: Actor, caller: turnkeeper.Caller, prompt: str, options: dict[str, Any]
    ) -> None:
        actor.turn = await Turn.take(
            caller, await self._pools.declare(actor.agent, _AT_ONCE), prompt, **options
        )
        if actor.parent:
            actor.session = actor.turn.run.session

    async def _launch(self, parent: Actor, call: str, arguments: Event) -> None:
        # A description only labels the launch, and the model words it anew each time.
        work = {
            name: value
            for name, value in arguments.items()
            if name != "description" and value not in ("", None)
        }
        work.setdefault("subagent_type", "general-purpose")
        in_background = work.pop("run_in_background", True)
        subagent = self._actors.add(parent, work["subagent_type"])
        options = as_child(parent.session, work) | {"source_tool": "Agent"}
        try:
            await self._start(parent, subagent, call, work["prompt"], options, waits=not in_background)
        except turnkeeper.TurnkeeperError as error:
            self._actors.subagents.remove(subagent)
            if isinstance(error, turnkeeper.NotEntered):
                first = (
                    each.agent_id for each in self._actors.subagents if each.session == error.receipt.session
                )
                raise _Denied(
                    error, *(f"That is subagent {each}." for each in first if each), "Wait for its result."
                ) from None
            raise
        if "name" in work:
            self._actors.known[work["name"]] = subagent

    async def _resume(self, caller: Actor, subagent: Actor, call: str, prompt: str) -> None:
        try:
            async with subagent.lock:
                options = {"session": subagent.session, "if_busy": "refuse", "source_tool": "SendMessage"}
                await self._start(caller, subagent, call, prompt, options)
        except turnkeeper.Busy as error:
            live = self._live_descendants(subagent)
            raise _Denied(
                error, f"Subagent {subagent.agent_id} is not finished.", live, "Wait, or use TaskStop."
            ) from None

    async def _start(
        self,
        caller: Actor,
        subagent: Actor,
        call: str,
        prompt: str,
        options: dict[str, Any],
        waits: bool = False,
    ) -> None:
        assert caller.turn
        # A caller that waits lends its holds. A subagent joins its children, and so completes after them.
        # The main thread does not: its turn may be interrupted, and they go on.
        reply = None if waits else "join" if caller.parent else "none"
        await self._enter(
            subagent, self._keeper.adopt(caller.turn.run.token), prompt, options | {"reply": reply}
        )
        subagent.started = False
        self._starting[call] = caller, subagent

    async def _end(self, actor: Actor, result: str, *, failed: bool = False) -> None:
        if (turn := actor.turn) is None:
            return
        own_calls = [call for call, (caller, _) in self._starting.items() if caller is actor]
        for _, subagent in [self._starting.pop(call) for call in own_calls]:
            if not subagent.started:
                await self._end(subagent, "It never started.", failed=True)
        async with actor.lock:
            actor.turn = None
            self._tokens.forget(turn.run)
            await turn.drop_child_results()
            await turn.end(result, failed=failed)

    def _live_descendants(self, actor: Actor) -> str:
        live = [each for each in self._actors.subagents if each.turn and each.descends_from(actor)]
        names = ", ".join(each.agent_id or each.agent for each in live)
        return names and f"It has started subagents that are still running: {names}."


def _news(actor: Actor) -> str:
    for notice in actor.turn.run.notices if actor.turn else ():
        if notice.id not in actor.told_notices:
            actor.told_notices.add(notice.id)
            actor.untold.append(notice.message)
    news, actor.untold = actor.untold, []
    return "\n".join(f"[turnkeeper] {sentence}" for sentence in news)


HOOKS: dict[str, Any] = {
    "UserPromptSubmit": Session._prompted,
    "PreToolUse": Session._before_tool,
    "PostToolUse": Session._after_tool,
    "PostToolUseFailure": Session._tool_failed,
    "PostToolBatch": Session._tool_failed,
    "SubagentStart": Session._subagent_started,
    "SubagentStop": Session._stopped,
    "Stop": Session._stopped,
    "StopFailure": Session._stopped,
    "Interrupt": Session._stopped,
    "SessionEnd": Session._session_ended,
}
