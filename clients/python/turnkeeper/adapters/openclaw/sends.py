"""`sessions_send`: one message and one answer.

OpenClaw delivers every message itself, so its rules on who may reach whom still hold. The turn that a send
causes is entered with the sender's token, and its outcome goes to the sender's inbox. A step of OpenClaw's
reply loop runs only if the inbox has that reply unread. So the server counts the exchanges, and any other
step is an echo.
"""

from __future__ import annotations

import asyncio
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from turnkeeper.adapters.openclaw.executions import RUN_LABEL, remember, settled
from turnkeeper.adapters.openclaw.provenance import agent_of
from turnkeeper.adapters.turns import PATIENCE_SECONDS, clipped, fingerprint

if TYPE_CHECKING:
    from turnkeeper import Keeper, Receipt
    from turnkeeper.adapters.openclaw.executions import Event, Execution, Executions

# The one hook that can end a turn without a trace in the transcript is given no provenance but this.
_HEADER = re.compile(r"\[Inter-session message\] sourceSession=(\S+) .*sourceTool=sessions_send .*\n.*\n")
_ANNOUNCE_STEP = "Agent-to-agent announce step."
# OpenClaw's loop has five steps, and the first is the answer.
_EXCHANGES = ("0", "1", "2", "3", "4")


@dataclass
class Send:
    sender: Execution
    text: str
    options: dict[str, Any]
    recipient_key: str = ""
    # Set if the sender's run ended before OpenClaw started the recipient's.
    stored: asyncio.Task[Receipt] | None = None


class Sends:
    def __init__(self, keeper: Keeper, executions: Executions) -> None:
        self._keeper, self._executions = keeper, executions
        self._calling: dict[Execution, dict[str, Send]] = {}
        # These two are by the recipient's run id: until its turn is entered, and from then on.
        self.accepted: dict[str, Send] = {}
        self._entered: dict[Execution, dict[str, asyncio.Task[Execution]]] = {}
        # The Turnkeeper session that gave each recent answer, by its session key and text.
        self._answers: dict[str, str] = {}

    def before_call(self, sender: Execution, event: Event) -> Event | None:
        params = event["params"]
        if (exchanges := str(params.get("maxExchanges") or 0)) not in _EXCHANGES:
            return {"block": True, "blockReason": "maxExchanges must be a whole number from 0 to 4."}
        options: dict[str, Any] = {"reply": "inbox", "max_exchanges": int(exchanges)}
        if ":subagent:" in sender.session_key or ":cron:" in sender.session_key:
            options = {"reply": "none"}  # OpenClaw never wakes these with an answer.
        send = Send(sender, str(params.get("message", "")), options)
        self._calling.setdefault(sender, {})[event.get("toolCallId", "")] = send
        # The loop goes on from the answer as a message. Inline too, it would arrive twice.
        return {"params": params | {"timeoutSeconds": 0}} if options.get("max_exchanges") else None

    async def after_call(self, sender: Execution, call: str, result: Event) -> None:
        if (send := self._calling.get(sender, {}).pop(call, None)) is None:
            return
        opening = self._entered.get(sender, {}).get(run_id := result.get("runId", ""))
        if result.get("status") == "accepted":
            if not opening and result.get("targetDisposition") == "queued":
                send.recipient_key = result["sessionKey"]
                self.accepted[run_id] = send
        elif opening and opening.done() and not (opening.cancelled() or opening.exception()):
            # The tool's result told the sender how it ended, so the reply is in its transcript.
            answered, run = opening.result().turn.run.dispatch, sender.turn.run
            await self._keeper.wait(answered, timeout=PATIENCE_SECONDS)
            replies = (each.message for each in await self._keeper.dispatches(run.agent))
            await run.acknowledge(
                *(m.dispatch for m in replies if m.outcome_state and m.provenance.cause == answered)
            )

    def find(self, run_id: str, source_key: str, text: str) -> Send | None:
        """The send that starts this run. A call that is still waiting has not learnt the run's id."""
        if run_id in self.accepted:
            return self.accepted[run_id]
        agent = agent_of(source_key)
        calls = (calls for sender, calls in self._calling.items() if agent_of(sender.session_key) == agent)
        return next(
            (send for each in calls for send in each.values() if send.text.strip() == text.strip()), None
        )

    def entering(self, send: Send, run_id: str, opening: asyncio.Task[Execution]) -> None:
        self.accepted.pop(run_id, None)
        if not send.stored:
            self._entered.setdefault(send.sender, {})[run_id] = opening

    def answered(self, execution: Execution, text: str) -> None:
        remember(self._answers, fingerprint(execution.session_key, text.strip()), execution.turn.run.session)

    async def skip_word(self, event: Event, endings: set[asyncio.Task[None]]) -> str | None:
        """What makes OpenClaw skip this turn, if it is an echo or the closing announcement."""
        if not (header := _HEADER.match(event["prompt"])):
            return None
        source, text = header[1], event["prompt"][header.end() :].strip()
        if self.find(event["runId"], source, text):
            return None
        if text == _ANNOUNCE_STEP:
            return "ANNOUNCE_SKIP"
        await settled(endings)
        if (session := self._answers.get(fingerprint(source, text))) is None:
            return None  # Better an echo than a lost message.
        agent, _ = self._executions.place(event.get("sessionKey", ""), event.get("agentId", ""))
        # A reply that has been read stays unfinished until its reader's run has ended.
        waiting = (each.message for each in await self._keeper.dispatches(agent) if not each.host)
        unread = any(m.outcome_state and m.provenance.source_session == session for m in waiting)
        return None if unread else "REPLY_SKIP"

    async def store(self, sender: Execution) -> None:
        """The sender's token is about to go stale, so all that it sent must be in the log first."""
        self._calling.pop(sender, None)
        entered, run, storing = self._entered.pop(sender, {}), sender.turn.run, []
        for run_id, send in self.accepted.items():
            if send.sender is sender:
                agent, session = self._executions.place(send.recipient_key)
                options: Any = send.options | {"session": session, "labels": {RUN_LABEL: run_id}}
                sending = run.send(
                    agent, clipped(send.text), source_tool="sessions_send", create_agent=True, **options
                )
                send.stored = asyncio.create_task(sending)
                storing.append(send.stored)
        await settled(storing)
        while queued := {run_id for run_id, opening in entered.items() if not opening.done()}:
            if queued <= {
                each.work.labels.get(RUN_LABEL) for each in await self._keeper.dispatches(parent=run.dispatch)
            }:
                return
            await asyncio.sleep(0.05)
