"""examples/three_languages, as its README says to run it."""

import re
import shutil

import pytest

from tests.forensics.jaeger import Jaeger
from tests.packaging.installing import ROOT, run
from tests.support.server import Server
from tests.support.waiting import until

EXAMPLE = "examples/three_languages"


@pytest.mark.timeout(900)  # On a machine that has not run `make test`, this may build Jaeger.
def test_three_languages_work_on_one_repository_and_yield_one_trace(tmp_path):
    for folder in EXAMPLE, "clients/typescript", "clients/go":
        shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("node_modules", "dist")
        )
    readme = (ROOT / EXAMPLE / "README.md").read_text()
    [(script, expected)] = re.findall(r"```sh\n(.*?)```\n```text\n(.*?)…\n```", readme, re.S)
    quickly = {"npm_config_prefer_offline": "true", "npm_config_audit": "false"}

    with Jaeger(tmp_path).running() as jaeger:
        exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{jaeger.http}"}
        with Server(tmp_path / "home", environment=exporting) as server:
            printed = run(
                "sh", "-ec", script, cwd=tmp_path / EXAMPLE, env=server.default.environment(**quickly)
            )
            assert printed.startswith(expected)
            trace = printed.removeprefix(expected).strip()

            def work():
                names = (span["name"] for span in jaeger.search().get(trace, []))
                return sorted(name for name in names if name.startswith(("invoke_agent", "execute_tool")))

            runs = [
                f"invoke_agent {agent}" for agent in ("builder", "builder", "planner", "reviewer", "reviewer")
            ]
            until(lambda: work() == ["execute_tool approve", *["execute_tool commit"] * 2, *runs])
            assert [
                id for id, spans in jaeger.search().items() if any("turnkeeper.run" in s for s in spans)
            ] == [trace]
