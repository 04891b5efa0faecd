"""Each example of docs/gates.md does what the page says. Only addresses and the upstreams are replaced."""

import asyncio
import json
import os
import re
import signal
from dataclasses import replace

import pytest
from mcp import Client, StdioServerParameters

from tests.gates.tickets import ticket_server
from tests.support.manual import examples

PAGE = "docs/gates.md"


@pytest.fixture
def environment(namespace, git_environment, database):
    return namespace.environment(
        **git_environment, DATABASE_URL=database, JIRA_TOKEN="jira-secret", no_proxy="*"
    )


@pytest.mark.parametrize("heading", ["git", "SQL", "Who may mutate"])
def test_an_example_prints_what_the_page_says(environment, tmp_path, heading):
    [example] = examples(PAGE, heading)

    example.run(environment, tmp_path)


async def test_the_http_example_comments_once(environment, tmp_path):
    serve, use = examples(PAGE, "HTTP")
    async with ticket_server() as tickets:
        serve = replace(serve, code=re.sub(r"https://\S+", f"{tickets.url} --listen 127.0.0.1:0", serve.code))
        gate = await asyncio.create_subprocess_exec(
            *serve.command, env=environment, stdout=asyncio.subprocess.PIPE, start_new_session=True
        )
        try:
            url = (await gate.stdout.readline()).split()[0].decode()
            use = replace(use, code=use.code.replace("http://127.0.0.1:7420", url))
            await asyncio.to_thread(use.run, environment, tmp_path)
        finally:
            os.killpg(gate.pid, signal.SIGTERM)
            await gate.communicate()

    assert tickets.comments == ["On it"]
    assert tickets.seen[0].headers["Authorization"] == "Bearer jira-secret"


@pytest.mark.parametrize(
    ("heading", "tool", "arguments"),
    [("MCP proxy", "comment", {"key": "OPS-17", "text": "Hi"}), ("MCP tools", "status", {})],
)
async def test_a_clients_settings_work(namespace, runs, tool_server, heading, tool, arguments):
    [example] = examples(PAGE, heading)
    settings = json.loads(example.code.replace('"jira-mcp-server"', json.dumps(tool_server)[1:-1]))
    environment = namespace.environment(TURNKEEPER_TOKEN=runs.start().token)

    async with Client(StdioServerParameters(**settings, env=environment)) as client:
        assert not (await client.call_tool(tool, arguments)).is_error
