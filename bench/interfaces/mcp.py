"""The MCP tools and the MCP proxy. The client is bare JSON-RPC, so that no library's time is counted."""

import http.client
import json
import subprocess
import sys
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from bench.interfaces import Interface, upstreams
from bench.processes import HOST, Command, started
from bench.scene import CALLER, ECHO
from bench.server import TURNKEEPER

_VERSION = "2025-06-18"
_UPSTREAM = (sys.executable, "-P", upstreams.__file__, "mcp")


class _Client(Interface):
    command: Command

    def start(self) -> None:
        environment = self.scene.server.environment | {"TURNKEEPER_TOKEN": self.scene.run.token}
        self._process = self.enter_context(started(self.command, environment, subprocess.PIPE))
        client = {"name": "bench", "version": "1"}
        self._request("initialize", protocolVersion=_VERSION, capabilities={}, clientInfo=client)
        self._write(json.dumps({"jsonrpc": "2.0", "method": "notifications/initialized"}))

    def _write(self, line: str) -> None:
        print(line, file=self._process.stdin, flush=True)

    def _exchange(self, request: str) -> str:
        assert self._process.stdout
        self._write(request)
        return self._process.stdout.readline()

    def _request(self, method: str, **params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": self.scene.fresh("call"), "method": method, "params": params}
        response = json.loads(self._exchange(json.dumps(request)))
        assert "result" in response and not response["result"].get("isError"), response
        return response["result"]

    def _meta(self) -> dict[str, str]:
        return {"turnkeeper/token": self.scene.run.token}

    def _use(self, tool: str, **arguments: object) -> str:
        result = self._request("tools/call", name=tool, arguments=arguments, _meta=self._meta())
        return "".join(block["text"] for block in result["content"])


class Tools(_Client):
    command: Command = (TURNKEEPER, "mcp", "--as", CALLER)

    def send(self, agent: str, body: str) -> str:
        return str(json.loads(self._use("send", agent=agent, body=body))["dispatch"])

    def spawn(self, agent: str, body: str) -> str:
        return str(json.loads(self._use("spawn", agent=agent, body=body))["dispatch"])

    def ask(self, body: str) -> str:
        return self._use("ask", agent=ECHO, body=body)

    def wait(self, dispatch: str) -> str:
        return self._use("wait", dispatch=dispatch)

    def cancel(self, dispatch: str) -> None:
        self._use("cancel", dispatch=dispatch)

    def ps(self) -> str:
        return self._use("status")

    def inbox(self) -> str:
        return self._use("inbox")


class HttpTools(Tools):
    """With no token, so that calls are the agent's and not a run's."""

    def start(self) -> None:
        command = [*self.command, "--listen", f"{HOST}:0", "--json"]
        process = self.enter_context(started(command, self.scene.server.environment, subprocess.PIPE))
        assert process.stdout
        self._url = urlsplit(json.loads(process.stdout.readline())["url"])
        self._connection = self.enter_context(closing(http.client.HTTPConnection(self._url.netloc)))

    def _meta(self) -> dict[str, str]:
        return {}

    def _exchange(self, request: str) -> str:
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": _VERSION,
        }
        self._connection.request("POST", self._url.path, request.encode(), headers)
        return self._connection.getresponse().read().decode().split("\ndata: ")[-1]


class BareMcp(_Client):
    command: Command = _UPSTREAM

    def mutate(self, size: int) -> int:
        return int(self._use("comment", key=self.scene.fresh("OPS"), text="x" * size))

    def read(self, size: int) -> int:
        return len(self._use("attachment", size=size))


class McpGate(BareMcp):
    command = (TURNKEEPER, "gate", "mcp", "--target", "jira:{key}", "--", *_UPSTREAM)
