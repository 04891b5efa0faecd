"""`sessions_spawn`: the child is entered before OpenClaw makes it, so that a duplicate makes nothing."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

import turnkeeper
from turnkeeper.adapters.openclaw.executions import settled
from turnkeeper.adapters.openclaw.provenance import agent_of
from turnkeeper.adapters.turns import Pools, Turn, as_child

if TYPE_CHECKING:
    from turnkeeper.adapters.openclaw.executions import Event, Execution, Executions


class Spawns:
    def __init__(self, keeper: turnkeeper.Keeper, executions: Executions, pools: Pools) -> None:
        self._keeper, self._executions, self._pools = keeper, executions, pools
        self._calling: dict[tuple[Execution, str], tuple[Turn, asyncio.Future[None]]] = {}

    async def before_call(self, parent: Execution, event: Event) -> Event | None:
        params = {name: value for name, value in event["params"].items() if value not in ("", None, [], {})}
        pool = await self._pools.declare(
            f"{params.pop('agentId', None) or agent_of(parent.session_key)}/subagent"
        )
        options = as_child(parent.session_key, params) | {"reply": "join", "source_tool": "sessions_spawn"}
        try:
            caller = self._keeper.adopt(parent.turn.run.token)
            turn = await Turn.take(caller, pool, str(params.get("task", "")), **options)
        except turnkeeper.NotEntered as duplicate:
            await self.launched()
            key = await self._executions.session_key(duplicate.receipt.session)
            reason = f"{duplicate} Its result will come once, so do not spawn it again. childSessionKey={key}"
            return {"block": True, "blockReason": reason}
        self._calling[parent, event.get("toolCallId", "")] = turn, asyncio.get_running_loop().create_future()
        return None

    async def after_call(self, parent: Execution, call: str, result: Event) -> None:
        if (calling := self._calling.pop((parent, call), None)) is None:
            return
        turn, launched = calling
        launched.set_result(None)
        if result.get("status") == "accepted" and result.get("childSessionKey") and result.get("runId"):
            self._executions.add_child(result["runId"], turn, result["childSessionKey"])
        else:
            await turn.end(str(result.get("error") or "OpenClaw did not start it."), failed=True)

    async def launched(self) -> None:
        """A child can start before its `sessions_spawn` has said which run it is."""
        await settled(launched for _, launched in self._calling.values())

    async def abandon(self, parent: Execution) -> None:
        for call in [call for caller, call in self._calling if caller is parent]:
            await self.after_call(parent, call, {})
