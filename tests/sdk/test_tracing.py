import subprocess
import sys

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"

# In a process of its own, because importing OpenTelemetry is what switches this on.
PROGRAM = f"""
import turnkeeper
from opentelemetry import trace

with turnkeeper.sync.connect() as keeper:
    worker = keeper.worker()

    @worker.agent("agent")
    def handler(run):
        span = trace.get_current_span().get_span_context()
        assert f"{{span.trace_id:032x}}-{{span.span_id:016x}}" in run.traceparent
        return run.traceparent

    caller = trace.NonRecordingSpan(trace.SpanContext(0x{TRACE}, 1, False, trace.TraceFlags(1)))
    with worker, trace.use_span(caller):
        print(keeper.ask("agent", "go").text)
"""


def test_a_handler_runs_under_its_runs_span_in_the_callers_trace(namespace):
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=namespace.environment(), text=True)
    assert printed.split("-")[1] == TRACE


def test_traceparent_passes_from_the_environment_to_the_command(namespace):
    parent = {"TRACEPARENT": f"00-{TRACE}-00f067aa0ba902b7-01"}
    inner = namespace.cli("run", "agent", "--", "printenv", "TRACEPARENT", environment=parent).stdout.strip()
    assert inner.split("-")[1] == TRACE and inner != parent["TRACEPARENT"]
