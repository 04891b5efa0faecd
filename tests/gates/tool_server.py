"""An MCP server of tickets, made with the official SDK. `seen` tells what has reached it."""

import asyncio
import os

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("tickets", log_level="CRITICAL")
calls, released = [], asyncio.Event()
READ_ONLY = ToolAnnotations(read_only_hint=True)


@server.tool()
async def comment(key: str, text: str, context: Context) -> int:
    calls.append({"text": text, "meta": dict(context.request_context.meta or {})})
    number = len(calls)
    if text == "slow":
        await released.wait()
    if text == "crash":
        os._exit(7)
    return number


@server.tool()
def pay() -> None:
    calls.append({"text": "pay"})
    raise ToolError("The bank did not answer.")


@server.tool()
def run_tests() -> None:
    calls.append({"text": "run_tests"})
    raise ToolError("A test failed.")


@server.tool(annotations=READ_ONLY)
def seen(release: bool = False) -> dict[str, object]:
    if release:
        released.set()
    return {"calls": calls, "environment": dict(os.environ)}


@server.resource("tickets://motto")
def motto() -> str:
    return "One comment."


server.run()
