"""Each example of docs/gates.md does what the page says. Only addresses and the upstreams are replaced."""

import asyncio
import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.gates.tickets import ticket_server

PAGE = (Path(__file__).parents[2] / "docs/gates.md").read_text()
INTERPRETERS = {"python": [sys.executable, "-c"], "sh": ["sh", "-ec"]}
PIPE = asyncio.subprocess.PIPE


def examples(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```(\w+)\n(.*?)```\n(?:```text\n(.*?)```)?", section, re.S)


@pytest.fixture
def start(namespace, tmp_path, git_environment, database):
    environment = namespace.environment(
        **git_environment, DATABASE_URL=database, JIRA_TOKEN="jira-secret", no_proxy="*"
    )
    return lambda language, code: asyncio.create_subprocess_exec(
        *INTERPRETERS[language], code, env=environment, cwd=tmp_path, stdout=PIPE, start_new_session=True
    )


async def printed(starting):
    process = await starting
    output, _ = await process.communicate()
    assert process.returncode == 0
    return output.decode()


@pytest.mark.parametrize("heading", ["git", "SQL", "Who may mutate"])
async def test_an_example_prints_what_the_page_says(start, heading):
    [(language, code, expected)] = examples(heading)

    assert await printed(start(language, code)) == expected


async def test_the_http_example_comments_once(start):
    (_, serve, _), (_, use, expected) = examples("HTTP")
    async with ticket_server() as tickets:
        gate = await start("sh", re.sub(r"https://\S+", f"{tickets.url} --listen 127.0.0.1:0", serve))
        try:
            url = (await gate.stdout.readline()).split()[0].decode()
            assert await printed(start("sh", use.replace("http://127.0.0.1:7420", url))) == expected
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
    [(_, text, _)] = examples(heading)
    settings = json.loads(text.replace('"jira-mcp-server"', json.dumps(tool_server)[1:-1]))
    environment = namespace.environment(TURNKEEPER_TOKEN=runs.start().token)

    async with Client(StdioServerParameters(**settings, env=environment)) as client:
        assert not (await client.call_tool(tool, arguments)).is_error
