"""What the git gate adds to a commit, and the HTTP gate to a mutation."""

import http.client
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial

import click

import turnkeeper
from bench.processes import free_addresses, listening, running, scratch_folder
from bench.report import hardware, print_table
from bench.server import TURNKEEPER, Server, running_turnkeeper

_UPSTREAM = """
import sys
from aiohttp import web

async def comment(request):
    return web.json_response({"size": len(await request.content.read())}, status=201)

app = web.Application()
app.router.add_post("/{path:.*}", comment)
host, port = sys.argv[1].split(":")
web.run_app(app, host=host, port=int(port), access_log=None)
"""
_GIT_SETTINGS = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_{what}": "bench" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}

Row = dict[str, str | float]


def _medians_ms(operations: Mapping[str, Callable[[], object]], times: int) -> dict[str, float]:
    """The operations take turns, so that a busy moment slows them all. The first turn warms up."""
    taken: dict[str, list[float]] = {name: [] for name in operations}
    for _ in range(times + 1):
        for name, operation in operations.items():
            start = time.perf_counter()
            operation()
            taken[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) * 1000 for name, seconds in taken.items()}


def _row(case: str, medians: Mapping[str, float], limit: float | str) -> Row:
    plain, gated = medians["plain"], medians["gated"]
    return {"case": case, "plain ms": plain, "gated ms": gated, "added ms": gated - plain, "limit ms": limit}


def _commits(server: Server, token: str, times: int) -> Row:
    environment = server.environment | _GIT_SETTINGS | {"TURNKEEPER_TOKEN": token}
    call = partial(subprocess.run, env=environment, check=True, stdout=subprocess.DEVNULL)
    with scratch_folder() as folder:
        operations = {"grpc": partial(call, [sys.executable, "-c", "import grpc"])}
        for name in "plain", "gated":
            call(["git", "init", "-q", str(folder / name)])
            operations[name] = partial(call, ["git", "commit", "--allow-empty", "-m", "x"], cwd=folder / name)
        call([str(TURNKEEPER), "gate", "git", "install", str(folder / "gated")])
        medians = _medians_ms(operations, times)
    return _row("git commit", medians, 2 * medians["grpc"])


@contextmanager
def _http_gate(server: Server) -> Iterator[dict[str, str]]:
    upstream, gate = free_addresses(2)
    options = ["--upstream", f"http://{upstream}", "--listen", gate, "--target", "/issue/{key}=jira:{key}"]
    with (
        running([sys.executable, "-c", _UPSTREAM, upstream], lambda: listening(upstream)),
        running([TURNKEEPER, "gate", "http", *options], lambda: listening(gate), server.environment),
    ):
        yield {"plain": upstream, "gated": gate}


def _posts(addresses: Mapping[str, str], token: str, size: int, times: int) -> dict[str, float]:
    numbers = itertools.count(size * times)
    body, headers = bytes(size), {"Authorization": f"Bearer {token}"}

    def post(connection: http.client.HTTPConnection) -> None:
        # A new ticket each time, so that every call also takes its target.
        connection.request("POST", f"/issue/OPS-{next(numbers)}/comment", body, headers)
        response = connection.getresponse()
        answer = response.read()
        if response.status != 201 or response.getheader("Turnkeeper-Replayed"):
            raise click.ClickException(f"The upstream did not take the comment: {answer!r}")

    with (
        closing(http.client.HTTPConnection(addresses["plain"])) as plain,
        closing(http.client.HTTPConnection(addresses["gated"])) as gated,
    ):
        return _medians_ms({"plain": partial(post, plain), "gated": partial(post, gated)}, times)


@click.command(context_settings={"show_default": True})
@click.option("--commits", default=40, type=click.IntRange(min=1))
@click.option("--posts", default=500, type=click.IntRange(min=1))
def main(commits: int, posts: int) -> None:
    """Time a commit and a POST, one at a time, without and with their gate. Figures are medians.

    The git gate's limit is two bare `python -c "import grpc"`. The last line is JSON.
    """
    print(hardware(), flush=True)
    with running_turnkeeper() as server:
        key = (server.home / "key").read_text()
        connect = turnkeeper.sync.connect(server.address, key=key, token="", namespace="")
        with connect as keeper, keeper.enter("programmer") as run:
            rows = [_commits(server, run.token, commits)]
            with _http_gate(server) as addresses:
                rows.append(_row("POST of 256 bytes", _posts(addresses, run.token, 256, posts), 10.0))
                rows.append(
                    _row("POST of 10 MiB", _posts(addresses, run.token, 10 << 20, 1 + posts // 50), "")
                )
    print_table("What a gate adds", rows)
    print(json.dumps(rows))
