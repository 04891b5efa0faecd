"""Incidents 1 and 5, as a person finds them in a real Jaeger."""

import asyncio

import pytest

from tests.forensics.jaeger import Jaeger
from tests.forensics.plays import REPOSITORY, cli, play_incidents
from tests.support.server import Server
from tests.support.waiting import until
from turnkeeper.v1.forensics_pb2 import GetStatisticsRequest, WhyRequest

# On a machine that has not run `make test`, the first of these builds Jaeger.
pytestmark = pytest.mark.timeout(900)


def refusals(traces):
    return [span for spans in traces.values() for span in spans if span["name"].startswith("refuse ")]


def assert_the_refused_instances_are_found(jaeger):
    by_ticket = jaeger.search({"turnkeeper.label.ticket": "OPS-17", "error.type": "target_held"})
    assert by_ticket == jaeger.search({"gen_ai.agent.name": "support", "turnkeeper.target": "jira:OPS-17"})
    [collision] = refusals(by_ticket)
    assert collision["error"] is True
    assert (collision["gen_ai.agent.name"], collision["turnkeeper.other.agent"]) == (
        "support",
        "investigator",
    )
    [holders] = jaeger.search({"turnkeeper.run": collision["turnkeeper.other"]}).values()
    assert {"spawn support", "invoke_agent investigator", "execute_tool comment", "refuse busy"} <= {
        span["name"] for span in holders
    }

    by_ticket = jaeger.search({"turnkeeper.label.ticket": "SHOP-42", "error.type": "stale_token"})
    assert by_ticket == jaeger.search({"gen_ai.agent.name": "programmer", "error.type": "stale_token"})
    [shadow] = refusals(by_ticket)
    assert (shadow["name"], shadow["turnkeeper.target"]) == ("refuse stale_token", REPOSITORY)
    assert shadow["turnkeeper.other.agent"] == "programmer"
    assert shadow["turnkeeper.other"] != shadow["turnkeeper.run"]

    [(trace, chain)] = jaeger.search({"turnkeeper.key": "batch-C"}).items()
    assert sum(span["name"] == "invoke_agent programmer" for span in chain) == 7
    merge = next(span for span in chain if span["name"] == "execute_tool merge-E")
    for tag in "turnkeeper.fence", "gen_ai.conversation.id":
        assert trace in jaeger.search({tag: merge[tag]})
    return trace


def test_the_refused_instance_is_found_by_ticket_and_by_agent_and_a_replay_gives_the_same_traces(tmp_path):
    live = Jaeger(tmp_path)
    variables = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://{live.grpc}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "TURNKEEPER_TRACE_URL": f"http://{live.query}",
    }
    with live.running(), Server(tmp_path / "home", environment=variables) as server:
        asyncio.run(play_incidents(server.default))
        with server.default.connect_sync() as keeper:
            until(lambda: keeper.call(GetStatisticsRequest()).follower_lag == 0)
            trace = assert_the_refused_instances_are_found(live)
            assert (
                keeper.call(WhyRequest(text="batch-C")).traces[0].url == f"http://{live.query}/trace/{trace}"
            )
        followed = live.search()

    with Jaeger(tmp_path).running() as later:
        assert not later.search()
        sent = cli(server.default, "replay", "--otlp", f"http://{later.http}")
        assert f"Sent {sum(map(len, followed.values()))} spans" in sent.stdout
        assert later.search() == followed


def test_a_jaeger_that_starts_only_afterwards_gets_the_traces_from_an_export(played, tmp_path):
    assert cli(played, "log", "--export", tmp_path / "export", "--no-bodies").exit_code == 0
    with Jaeger(tmp_path).running() as jaeger:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{jaeger.http}",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        }
        assert cli(None, "replay", tmp_path / "export", "--otlp", **variables).exit_code == 0
        trace = assert_the_refused_instances_are_found(jaeger)
    with played.connect_sync() as keeper:
        assert keeper.get_dispatch("batch-C", agent="builder").trace_id == trace
