"""OpenClaw's turns as runs. Each public method answers one of the plugin's hooks."""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress
from typing import TYPE_CHECKING

import turnkeeper
from turnkeeper.adapters import shells
from turnkeeper.adapters.openclaw import provenance
from turnkeeper.adapters.openclaw.executions import RUN_LABEL, Executions
from turnkeeper.adapters.openclaw.sends import Sends
from turnkeeper.adapters.openclaw.spawns import Spawns
from turnkeeper.adapters.turns import Pools, Turn, report
from turnkeeper.prompts import render_message

if TYPE_CHECKING:
    from collections.abc import Callable

    from turnkeeper import Keeper, Message
    from turnkeeper.adapters.openclaw.executions import Event, Execution
    from turnkeeper.adapters.openclaw.sends import Send

_GUIDE = (
    "`sessions_send` gives one message and one answer. If the two sessions should go on talking after the "
    "answer, add the argument `maxExchanges`: how many further messages they may exchange, up to 4. "
    "Each agent has one run at a time, and a message to a busy one queues. "
    "A `sessions_spawn` equal to one that is still running joins it."
)
_SILENCE = ("", "NO_REPLY", "REPLY_SKIP", "ANNOUNCE_SKIP")


class Gateway:
    def __init__(self, keeper: Keeper, on_stop: Callable[[str], None]) -> None:
        self._keeper, self._pools = keeper, Pools(keeper)
        self._executions = executions = Executions(keeper, on_stop)
        self._sends, self._spawns = Sends(keeper, executions), Spawns(keeper, executions, self._pools)
        self._openings: dict[str, asyncio.Task[Execution]] = {}
        self._endings: set[asyncio.Task[None]] = set()

    async def claim(self, event: Event) -> Event | None:
        word = await self._sends.skip_word(event, self._endings)
        return {"handled": True, "reply": {"text": word}} if word else None

    async def prepare(self, event: Event) -> Event:
        """Queue for the turn, and add to its prompt what else the session's inbox holds."""
        unread = [
            f"[turnkeeper] In your inbox: inputProvenance={json.dumps(await self._provenance(message))}\n"
            + render_message(message)
            for message in (await self._open(event)).also_reads
            if message.text.strip() not in _SILENCE
        ]
        return {"appendSystemContext": _GUIDE} | ({"appendContext": "\n".join(unread)} if unread else {})

    async def admit(self, event: Event) -> Event:
        prepared = event["runId"] in self._openings  # Not if the operator forbids changes to prompts.
        execution = await self._open(event)
        await report(execution.turn.run, "thinking")
        if read := list(filter(None, [execution.carries, *(execution.also_reads if prepared else ())])):
            await execution.turn.run.acknowledge(*read)
        return {"outcome": "pass"}

    async def before_tool(self, event: Event) -> Event | None:
        if not event.get("runId"):
            return None  # An operator invoked the tool, outside any turn.
        if (execution := self._executions.by_run.get(event["runId"])) is None:
            raise turnkeeper.Stopped(
                "It has no turn: its harness skipped the hooks, or the plugin restarted."
            )
        await report(execution.turn.run, f"calling {event['toolName']}")
        if event["toolName"] == "sessions_spawn":
            return await self._spawns.before_call(execution, event)
        return self._sends.before_call(execution, event) if event["toolName"] == "sessions_send" else None

    async def after_tool(self, event: Event) -> None:
        if execution := self._executions.by_run.get(event.get("runId", "")):
            async with execution.lock:
                for tool in self._sends, self._spawns:
                    await tool.after_call(execution, event.get("toolCallId", ""), event.get("result") or {})

    async def variables(self, event: Event) -> dict[str, str]:
        live = (
            each for each in self._executions.by_run.values() if each.session_key == event.get("sessionKey")
        )
        return next((shells.variables(each.turn.run) for each in live), {})

    async def end(self, event: Event) -> None:
        self._endings.add(ending := asyncio.create_task(self._end(event["runId"], event["ending"])))
        ending.add_done_callback(self._endings.discard)
        await ending

    async def close(self) -> None:
        ending = {"phase": "error", "error": "OpenClaw's gateway ended."}
        endings = (self._end(run, ending) for run in {*self._openings, *self._executions.by_run})
        await asyncio.gather(*self._endings, *endings, return_exceptions=True)

    async def _open(self, event: Event) -> Execution:
        """A run meets the hooks again for each model that it tries."""
        run_id, given = event["runId"], event.get("inputProvenance") or {}
        if run_id not in self._openings:
            sent = given.get("sourceTool") == "sessions_send"
            send = (
                self._sends.find(run_id, given.get("sourceSessionKey", ""), event["prompt"]) if sent else None
            )
            self._openings[run_id] = asyncio.create_task(self._enter(event, send))
            if send:
                self._sends.entering(send, run_id, self._openings[run_id])
        return await asyncio.shield(self._openings[run_id])

    async def _enter(self, event: Event, send: Send | None) -> Execution:
        run_id, key = event["runId"], event.get("sessionKey") or event.get("sessionId", "")
        if send is None:
            await self._spawns.launched()
        if spawned := self._executions.by_run.get(run_id):
            return spawned
        agent, session = self._executions.place(key, event.get("agentId", ""))
        if agent.endswith("/subagent"):
            await self._pools.declare(agent)
        options = provenance.as_options(event)
        options["session"] = session
        options["labels"][RUN_LABEL] = run_id
        stored = (await send.stored).dispatch if send and send.stored else ""
        caller: turnkeeper.Caller = self._keeper
        if send and not stored:
            caller = self._keeper.adopt(send.sender.turn.run.token)
            options |= send.options | {"sender": None}
        execution = self._executions.add(
            run_id, await Turn.take(caller, agent, event["prompt"], **options), key
        )
        source = (event.get("inputProvenance") or {}).get("sourceSessionKey")
        await self._read_inbox(execution, stored, reply_from=None if send else source)
        return execution

    async def _read_inbox(self, execution: Execution, stored: str, reply_from: str | None) -> None:
        for message in await execution.turn.run.steers():
            kind = message.provenance.kind
            if kind == "child_result" or message.labels.get(RUN_LABEL) in self._sends.accepted:
                continue  # OpenClaw will deliver it.
            awaited = reply_from and kind == "reply" and not execution.carries
            if message.dispatch == stored or (
                awaited and (await self._provenance(message)).get("sourceSessionKey") == reply_from
            ):
                execution.carries = message
            else:
                execution.also_reads.append(message)

    async def _provenance(self, message: Message) -> dict[str, str]:
        key = await self._executions.session_key(message.provenance.source_session)
        return provenance.as_input_provenance(message, key)

    async def _end(self, run_id: str, ending: Event) -> None:
        if opening := self._openings.pop(run_id, None):
            opening.cancel()
            await asyncio.wait([opening])
        if (execution := self._executions.by_run.pop(run_id, None)) is None:
            return
        text = (ending.get("terminalReply") or {}).get("text") or ""
        self._sends.answered(execution, text)
        async with execution.lock:
            await self._spawns.abandon(execution)
            with suppress(turnkeeper.TurnkeeperError):
                await self._sends.store(execution)
        await execution.turn.drop_child_results()
        if ending["phase"] == "error" or (ending.get("aborted") and not ending.get("yielded")):
            error = str(ending.get("error") or "It was aborted.")
            await execution.turn.end(error, failed=True, answers=execution.carries)
        else:
            await execution.turn.end(text, answers=execution.carries)
