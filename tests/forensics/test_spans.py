"""Spans as a function of events."""

from collections import Counter

import pytest

from tests.forensics.plays import ListedLog
from tests.forensics.receiver import spans_in, tags
from turnkeeper.v1 import types_pb2 as pb
from turnkeeper_server.core import traces
from turnkeeper_server.events import kinds as ev
from turnkeeper_server.tracing import settings, subjects
from turnkeeper_server.tracing.spans import Tracer

SEEDS = (1, 2, 3, 5, 15)


def spans_of(events, after=0, until=None):
    tracer = Tracer("test", (), ListedLog(events).events_of)
    tracer.trace(events[after:until])
    return spans_in(tracer.take()[0])


def by_serial(spans):
    return {int.from_bytes(span.span_id): span for span in spans}


@pytest.fixture(scope="module")
def traced(simulated):
    """Each event of several storms, with the spans of its log by id."""
    storms = [(store.log, by_serial(spans_of(store.events))) for store in map(simulated, SEEDS)]
    return [(event, spans) for log, spans in storms for event in log]


def test_any_window_gives_the_spans_that_the_whole_log_gives_however_little_is_remembered(
    simulated, monkeypatch
):
    log = simulated(1).events
    whole = spans_of(log)
    monkeypatch.setattr(subjects, "_REMEMBERED", 8)
    assert [span for start in range(0, len(log), 97) for span in spans_of(log, start, start + 97)] == whole


@pytest.mark.parametrize("seed", SEEDS)
def test_each_span_has_its_own_id_and_its_parent_and_links_exist(simulated, seed):
    spans = spans_of(simulated(seed).events)
    places = {(span.trace_id, span.span_id) for span in spans}
    assert len(places) == len(spans)
    callers = {bytes.fromhex(event.admitted.parent_span) for event in simulated(seed).log}
    for span in spans:
        assert span.parent_span_id in callers or (span.trace_id, span.parent_span_id) in places
        assert all((link.trace_id, link.span_id) in places for link in span.links)
        assert len(tags(span)) == len(span.attributes)
        assert span.start_time_unix_nano < span.end_time_unix_nano


def test_a_chain_is_one_trace_until_it_is_an_hour_old_and_then_goes_on_in_a_linked_one(traced):
    seen = Counter()
    for event, spans in traced:
        stamp = event.admitted.provenance
        if stamp.source_run and not event.admitted.parent_span:
            call, run = spans[event.serial], spans[int(traces.span_id(stamp.source_run), 16)]
            same = call.trace_id == run.trace_id
            assert run.span_id == (call.parent_span_id if same else call.links[0].span_id)
            seen["same" if same else "linked call"] += 1
        elif event.run_started.trace_id:
            run = spans[event.serial]
            assert (run.trace_id.hex(), run.parent_span_id) == (event.run_started.trace_id, b"")
            assert run.links[0].span_id.hex() == traces.span_id(event.dispatch)
            seen["linked run"] += 1
    assert seen.keys() == {"same", "linked call", "linked run"}


def test_trouble_is_an_error_span_that_names_both_parties(traced):
    seen, begun = set(), {}
    for event, spans in traced:
        if event.HasField("effect_begun"):
            begun[event.effect_begun.effect] = event
            continue
        ended = event.effect_ended
        if event.refused.run and event.refused.other:
            span, parties = spans[event.serial], (event.refused.run, event.refused.other)
        elif event.run_ended.end == pb.RUN_END_LOST:
            span = spans[int(traces.span_id(event.run_ended.run), 16)]
            parties = (event.run_ended.run, tags(span).get("turnkeeper.worker"))
        elif (start := begun.pop(ended.effect, None)) and ended.state == pb.EFFECT_STATE_UNKNOWN:
            effect = start.effect_begun
            span, parties = (
                spans[start.serial],
                (effect.run, effect.target or effect.effect.partition("/")[2]),
            )
        else:
            continue
        assert span.status.code == span.status.STATUS_CODE_ERROR
        assert (tags(span)["turnkeeper.run"], tags(span).get("turnkeeper.other")) == parties
        seen.add(tags(span)["error.type"])
    assert seen >= {"stale_token", "target_held", "deadlock", "run_lost", "effect_unknown"}


def test_a_folded_duplicate_links_to_the_first_call(traced):
    folds = [(event, spans[event.serial]) for event, spans in traced if event.HasField("folded")]
    assert {event.folded.rule for event, _ in folds} == {pb.FOLD_REQUEST_ID, pb.FOLD_CONTENT, pb.FOLD_KEY}
    assert all(span.links[0].span_id.hex() == traces.span_id(event.dispatch) for event, span in folds)


def test_a_gate_that_refuses_a_caller_with_no_run_makes_a_trace_of_its_own():
    noted = ev.Noted(
        1, 5, 5, what="git.refused", key_name="ci", target="git:/srv/repo", refused=True, count=1
    )
    [span] = spans_of([noted])
    assert (span.status.code, len(span.trace_id)) == (span.status.STATUS_CODE_ERROR, 16)
    assert (tags(span)["turnkeeper.target"], tags(span)["turnkeeper.sender"]) == ("git:/srv/repo", "ci")


@pytest.mark.parametrize(
    ("variables", "url", "grpc"),
    [
        ({"ENDPOINT": "http://c:4318"}, "http://c:4318/v1/traces", False),
        ({"ENDPOINT": " http://c:4318/otlp/ "}, "http://c:4318/otlp/v1/traces", False),
        ({"ENDPOINT": "http://c:4317"}, "http://c:4317", True),
        ({"ENDPOINT": "localhost:4317"}, "http://localhost:4317", True),
        ({"ENDPOINT": "c:4317"}, "https://c:4317", True),
        ({"ENDPOINT": "c:9", "PROTOCOL": "grpc", "INSECURE": "true"}, "http://c:9", True),
        ({"ENDPOINT": "http://c:4317", "PROTOCOL": "http/protobuf"}, "http://c:4317/v1/traces", False),
        ({"ENDPOINT": "http://a", "TRACES_ENDPOINT": "https://b/in"}, "https://b/in", False),
        ({"TRACES_ENDPOINT": "http://b:4318"}, "http://b:4318/v1/traces", False),
    ],
)
def test_the_standard_variables_name_the_collector(monkeypatch, variables, url, grpc):
    monkeypatch.setattr(
        "os.environ", {"OTEL_EXPORTER_OTLP_" + name: value for name, value in variables.items()}
    )
    assert settings.configured("traces") == settings.Endpoint(url, grpc)


@pytest.mark.parametrize("off", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_the_standard_variables_turn_tracing_off(monkeypatch, off):
    monkeypatch.setattr("os.environ", {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://c:4318"} | off)
    assert settings.configured("traces") is None
