"""examples/three_languages, as its README says to run it."""

import shutil

import pytest

from tests.forensics.jaeger import Jaeger
from tests.support.manual import ROOT, examples
from tests.support.server import Server
from tests.support.waiting import until

EXAMPLE = "examples/three_languages"


@pytest.mark.timeout(900)  # On a machine that has not run `make test`, this may build Jaeger.
def test_three_languages_work_on_one_repository_and_yield_one_trace(tmp_path):
    for folder in EXAMPLE, "clients/typescript", "clients/go":
        shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("node_modules", "dist")
        )
    [example] = examples(f"{EXAMPLE}/README.md")
    quickly = {"npm_config_prefer_offline": "true", "npm_config_audit": "false"}

    with Jaeger(tmp_path).running() as jaeger:
        exporting = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://{jaeger.http}/v1/traces"}
        with Server(tmp_path / "home", environment=exporting) as server:
            trace = example.run(server.default.environment(**quickly), tmp_path / EXAMPLE).split()[-1]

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
