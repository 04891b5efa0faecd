"""The follower's process and the metrics, on a server that exports both."""

import contextlib
import re

import psutil
import pytest
import requests
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client.parser import text_string_to_metric_families

from tests.forensics.plays import cli
from tests.forensics.receiver import Receiver, tags
from tests.support.manual import read
from tests.support.server import Server
from tests.support.waiting import until
from turnkeeper import Busy, UnknownAgent


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, receiver):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-tenant=a%20b",
        "OTEL_METRIC_EXPORT_INTERVAL": "500",
    }
    home = tmp_path_factory.mktemp("telemetry") / "home"
    with Server(home, "--metrics-listen", ":0", environment=variables) as running:
        yield running


@pytest.fixture
def keeper(namespace):
    with namespace.connect_sync() as connected:
        yield connected


def follower_of(server):
    for child in psutil.Process(server.process.pid).children():
        # One that was just killed may not have been reaped yet.
        with contextlib.suppress(psutil.NoSuchProcess):
            if "turnkeeper_server.tracing.follower" in child.cmdline():
                return child
    return None


def scrape(namespace):
    text = requests.get(f"http://{namespace.server.started['metricsAddress']}/metrics", timeout=30).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {
        (sample.name + ":" + sample.labels.get("reason", "")).rstrip(":"): sample.value
        for sample in samples
        if sample.labels.get("namespace", namespace.name) == namespace.name
    }


def test_a_run_shows_while_it_runs_under_its_callers_span_and_no_body_or_token_is_exported(keeper, receiver):
    tracer = TracerProvider().get_tracer("application")
    with tracer.start_as_current_span("request") as caller, keeper.enter("clerk", "secret-message") as run:
        [start] = until(lambda: receiver.spans("start clerk"))
        assert not receiver.spans("invoke_agent clerk")
        run.progress("secret-progress")
        run.effect("pay", lambda: "secret-output", target="bank:1")
        with tracer.start_as_current_span("the handler's own") as own:
            run.complete("secret-result")
    [call], [span] = receiver.spans("enter clerk"), until(lambda: receiver.spans("invoke_agent clerk"))
    assert tags(start)["turnkeeper.run"] == run.id
    assert int.from_bytes(span.trace_id) == caller.context.trace_id
    assert (int.from_bytes(call.parent_span_id), span.parent_span_id) == (
        caller.context.span_id,
        call.span_id,
    )
    assert own.parent.span_id == int.from_bytes(span.span_id)
    assert receiver.spans("execute_tool pay")[0].parent_span_id == span.span_id
    exported = b"".join(body for _, _, body in receiver.posts)
    assert b"secret-" not in exported and run.token.rpartition(":")[2].encode() not in exported
    assert {headers["x-tenant"] for _, headers, _ in receiver.posts} == {"a b"}


def test_a_collector_that_is_down_loses_nothing_though_the_follower_and_the_server_die(
    server, namespace, receiver
):
    receiver.status = 503
    try:
        with namespace.connect_sync() as keeper:
            sent = [keeper.send("archive", f"{n}", create_agent=True).dispatch for n in range(20)]
        until(lambda: "HTTP 503" in cli(namespace, "doctor").stdout)
        assert scrape(namespace)["turnkeeper_follower_backlog"] == 22
        assert scrape(namespace)["turnkeeper_follower_lag_seconds"] > 0
        first = follower_of(server)
        first.kill()
        second = until(lambda: (found := follower_of(server)) != first and found)
        server.kill()
        until(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)
        server.start()
    finally:
        receiver.status = 200
    until(lambda: scrape(namespace).get("turnkeeper_follower_backlog") == 0)
    assert [tags(span)["messaging.message.id"] for span in receiver.spans("send archive")] == sent


def test_prometheus_sees_what_needs_a_person_and_the_alerts_name_real_metrics(namespace, keeper, receiver):
    before = scrape(namespace)
    keeper.policy("hung", silence_seconds=0.01)
    keeper.policy("chatty", max_hops=1)
    with keeper.enter("hung", "Go.") as run:
        run.finish_effect(run.begin_effect("pay"), "unknown")
        with run.enter("relay", "Pass it on.") as relay:
            relay.send("chatty", "Thanks!", reply="none")
        with pytest.raises(Busy):
            keeper.send("hung", "Again.", if_busy="refuse")
        with pytest.raises(UnknownAgent):
            keeper.send("nobody", "Hello.")
        now = until(lambda: (found := scrape(namespace))["turnkeeper_runs_silent"] and found)
    for name in "runs_live", "dispatches_pending", "dispatches_parked", "effects_unknown", "writer_up":
        assert now["turnkeeper_" + name] == 1, name
    for name in "turnkeeper_refusals_total:busy", "turnkeeper_refusals_total:unknown_agent":
        assert now[name] - before[name] == 1
    assert now["turnkeeper_oldest_pending_seconds"] > 0
    assert now["turnkeeper_commit_duration_seconds_count"] >= 6

    rules = read("deploy/alerts.yml")
    reasons = "|".join(re.findall(r'reason=~?"(.*?)"', rules)).split("|")
    assert set(re.findall(r"turnkeeper_\w+", rules)) <= {name.partition(":")[0] for name in now}
    assert {f"turnkeeper_refusals_total:{reason}" for reason in reasons} <= now.keys()
    until(lambda: any(b"turnkeeper.runs.silent" in body for body in receiver.bodies("metrics")))


def test_the_listener_is_on_loopback_and_says_whether_the_server_is_healthy(server):
    address = server.started["metricsAddress"]
    assert address.startswith("127.0.0.1:")
    until(lambda: requests.get(f"http://{address}/healthz", timeout=30).status_code == 200)
    assert requests.get(f"http://{address}/other", timeout=30).status_code == 404
