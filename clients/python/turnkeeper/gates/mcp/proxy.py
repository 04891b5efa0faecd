"""The MCP gate: it relays every message as it is, except that a call which may mutate becomes an effect.

It works on JSON-RPC itself. So resources, prompts, sampling and each version of the protocol pass without
the gate knowing of them, and it needs no MCP library, whose version an agent's runtime may have pinned.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import sys
import threading
from collections import OrderedDict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from turnkeeper import Effect, Keeper
from turnkeeper.gates.mcp.child import LINE_BYTES, Child, ChildGone, Message, encode
from turnkeeper.gates.mcp.targets import ToolRule, targets_of
from turnkeeper.gates.refusals import PATIENCE_SECONDS, SILENCE_SECONDS, GateRefused
from turnkeeper.gates.repeats import STORED_BYTES, Answer, Mutation, Repeats, Result
from turnkeeper.gates.tokens import TOKEN_META
from turnkeeper.gates.witness import Witness

IDEMPOTENCY_KEY = "turnkeeper/idempotencyKey"
FENCE, REPLAYED, REASON = "turnkeeper/fence", "turnkeeper/replayed", "turnkeeper/reason"

_INVALID_REQUEST = -32600
# The request was turned away before any tool ran.
_NOT_DONE = (_INVALID_REQUEST, -32601, -32602)
_RECENT_ANSWERS = 1_000
_TOOL_PAGES = 100


@dataclass(frozen=True)
class Settings:
    cmd: Sequence[str]
    # Tells this server's calls from the same calls to another.
    name: str
    token: str
    rules: Sequence[ToolRule]
    # Patterns of tools: those that only read although they do not say so, and those whose errors did nothing.
    reads: Collection[str]
    not_done: Collection[str]
    timeout: float


async def serve(keeper: Keeper, settings: Settings, stop: asyncio.Event) -> int:
    """Relay between stdio and the server until either ends. Returns the server's status if it ended first."""
    child = await Child.start(settings.cmd)
    gate = _Gate(keeper, settings, child)
    loop = asyncio.get_running_loop()

    def read() -> None:
        with open(0, "rb", closefd=False) as lines, suppress(RuntimeError):  # The loop may have closed.
            while line := lines.readline(LINE_BYTES):
                loop.call_soon_threadsafe(gate.from_client, line)
            loop.call_soon_threadsafe(stop.set)

    threading.Thread(target=read, daemon=True).start()
    relaying = asyncio.create_task(child.relay(gate.from_server))
    relaying.add_done_callback(lambda _: stop.set())
    await stop.wait()
    ended_first = child.gone
    await gate.settle(PATIENCE_SECONDS)
    status = await child.stop()
    relaying.cancel()
    await gate.close()
    return status if ended_first else 0


class _Gate:
    def __init__(self, keeper: Keeper, settings: Settings, child: Child) -> None:
        self._settings, self._child = settings, child
        self._repeats, self._witness = Repeats(keeper), Witness(keeper, "mcp")
        self._read_only: asyncio.Task[set[str]] | None = None
        self._calls: set[asyncio.Task[None]] = set()
        # By request id: the calls that the client still waits for, and the answers that it may yet disown.
        self._wanted: set[str] = set()
        self._answered: OrderedDict[str, Answer] = OrderedDict()

    async def settle(self, timeout: float) -> None:
        if self._calls:
            await asyncio.wait(self._calls, timeout=timeout)

    async def close(self) -> None:
        await self.settle(PATIENCE_SECONDS)
        await self._repeats.close()
        await self._witness.close()

    def from_server(self, message: Message) -> None:
        if message.get("method") == "notifications/tools/list_changed":
            self._read_only = None
        _to_client(message)

    def from_client(self, line: bytes) -> None:
        """The server gets only what was understood here, written anew, so both read the same call."""
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict):
            if line.strip():
                _to_client(
                    _error(None, "Send one JSON-RPC message of at most 64 MiB on each line, and no batch.")
                )
            return
        method, params = message.get("method"), _object(message, "params")
        token = _object(params, "_meta").pop(TOKEN_META, None)
        if method == "tools/call":
            self._take_call(message, str(token or self._settings.token).strip())
            return
        if method == "tools/list":
            self._read_only = None
        elif method == "notifications/cancelled":
            # The server knows a mutation under another id, so that goes on, and a retry gets its answer.
            self._wanted.discard(id := repr(params.get("requestId")))
            if answer := self._answered.pop(id, None):
                answer.dropped()
        self._child.send(message)

    def _take_call(self, message: Message, token: str) -> None:
        params = _object(message, "params")
        well_formed = isinstance(params.get("name"), str) and isinstance(params.get("arguments") or {}, dict)
        if message.get("id") is None or not well_formed:
            _to_client(
                _error(message.get("id"), "A tool call needs an id, a name and an object of arguments.")
            )
            return
        self._wanted.add(repr(message["id"]))
        self._calls.add(call := asyncio.create_task(self._call(message, params, token)))
        call.add_done_callback(self._calls.discard)

    async def _call(self, message: Message, params: Message, token: str) -> None:
        id, answer = repr(message["id"]), None
        if await self._only_reads(params):
            if id in self._wanted:
                self._wanted.remove(id)
                self._child.send(message)
            return
        try:
            response, answer = await self._mutate(params, token)
        except GateRefused as refusal:
            self._witness.record(refusal, token)
            response = _failure(refusal.reason, f"Turnkeeper {refusal}")
        if id in self._wanted:
            self._wanted.remove(id)
            if _to_client(response | {"jsonrpc": "2.0", "id": message["id"]}) and answer:
                answer.delivered()
                self._answered[id] = answer
                if len(self._answered) > _RECENT_ANSWERS:
                    self._answered.popitem(last=False)

    async def _only_reads(self, params: Message) -> bool:
        if _fits(params["name"], self._settings.reads):
            return True
        listing = self._read_only = self._read_only or asyncio.create_task(
            self._list(_object(params, "_meta"))
        )
        return params["name"] in await listing

    async def _list(self, meta: Message) -> set[str]:
        """The tools that say that they only read. The gate asks for itself, since a client need not."""
        params: Message = {
            "_meta": {k: v for k, v in meta.items() if k.startswith("io.modelcontextprotocol/")}
        }
        names: set[str] = set()
        with suppress(ChildGone, asyncio.TimeoutError):
            for _ in range(_TOOL_PAGES):
                page = _object(await self._child.request("tools/list", params, SILENCE_SECONDS), "result")
                tools = page.get("tools") or []
                names |= {
                    tool["name"] for tool in tools if _object(tool, "annotations").get("readOnlyHint") is True
                }
                if not page.get("nextCursor"):
                    return names
                params = params | {"cursor": page["nextCursor"]}
        self._read_only = None
        return names

    async def _mutate(self, params: Message, token: str) -> tuple[Message, Answer]:
        tool, arguments, meta = params["name"], _object(params, "arguments"), _object(params, "_meta")
        try:
            described = json.dumps(
                [self._settings.name, tool, arguments], sort_keys=True, ensure_ascii=False
            ).encode()
        except UnicodeEncodeError:
            raise GateRefused(
                "INVALID", "The call has half of a surrogate pair in it. Send whole characters."
            ) from None
        targets = targets_of(self._settings.rules, tool, arguments)
        if not token:
            message = (
                "This tool changes something, and so needs a run's token. The gate has no TURNKEEPER_TOKEN."
            )
            raise GateRefused("NO_TOKEN", message, *targets[:1])
        key = str(meta.get(IDEMPOTENCY_KEY) or "")
        call = Mutation(token, f"mcp {tool}", hashlib.sha256(described).digest(), targets, key)
        fresh: list[Message] = []

        async def forward(effect: Effect) -> Result:
            stamps = {IDEMPOTENCY_KEY: effect.idempotency_key, FENCE: effect.fence}
            response, result = await self._forward(params | {"_meta": meta | stamps}, effect)
            fresh.append(response)
            return result

        answer = await self._repeats.once(call, forward)
        return fresh[0] if fresh else _replayed(answer), answer

    async def _forward(self, params: Message, effect: Effect) -> tuple[Message, Result]:
        try:
            response = await self._child.request("tools/call", params, self._settings.timeout)
        except (ChildGone, asyncio.TimeoutError) as error:
            cause = (
                "ended" if isinstance(error, ChildGone) else f"took over {self._settings.timeout:g} seconds"
            )
            text = f"The server {cause}. Effect {effect.id!r} may have happened, so it is not run again."
            return _failure("NO_ANSWER", text), Result("unknown", text.encode())
        result, stored = _object(response, "result"), encode(response)
        if len(stored) > STORED_BYTES:
            stored = encode(
                _failure("NOT_STORED", "This was done before. Its answer was too large to store.")
            )
        # A tool that asks for input is called again with it, and that is the same effect.
        if (
            _object(response, "error").get("code") in _NOT_DONE
            or result.get("resultType") == "input_required"
        ):
            return response, Result("failed", stored)
        if "error" in response or result.get("isError"):
            return response, Result(
                "failed" if _fits(params["name"], self._settings.not_done) else "unknown", stored
            )
        return response, Result("succeeded", stored)


def _replayed(answer: Answer) -> Message:
    stored = answer.replay or b""
    # What is not the tool's own answer cannot fit its output schema, and only an error is excused from that.
    response: Message = (
        json.loads(stored)
        if answer.verbatim
        else _failure("NOT_STORED", f"This succeeded. {stored.decode(errors='replace')}")
    )
    result = _object(response, "result")
    remark = "[turnkeeper] This call was made before and was not run again. The above is its stored answer."
    result["content"] = [*result.get("content", []), {"type": "text", "text": remark}]
    result["_meta"] = _object(result, "_meta") | {REPLAYED: True}
    return response


def _to_client(message: Message) -> bool:
    try:
        sys.stdout.buffer.write(encode(message))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        return False
    return True


def _failure(reason: str, text: str) -> Message:
    """A tool's error and not the protocol's, so that the model reads it."""
    content = [{"type": "text", "text": text}]
    return {
        "result": {"resultType": "complete", "isError": True, "content": content, "_meta": {REASON: reason}}
    }


def _error(id: object, text: str) -> Message:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": _INVALID_REQUEST, "message": text}}


def _object(message: Any, name: str) -> Message:
    found = message.get(name)
    return found if isinstance(found, dict) else {}


def _fits(tool: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)
