"""Trace context in and out. OpenTelemetry is used only if the application has imported it itself."""

from __future__ import annotations

import sys
from typing import Any

_modules = sys.modules


def current_traceparent() -> str:
    trace = _modules.get("opentelemetry.trace")
    if trace is None:
        return ""
    span = trace.get_current_span().get_span_context()
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}" if span.is_valid else ""


def attach(run: Any) -> object | None:
    """Make a run's span the current one. Pass a result that is not None to `detach`."""
    if "opentelemetry.trace" not in _modules or not run.traceparent:
        return None
    from importlib import import_module

    propagator = import_module("opentelemetry.trace.propagation.tracecontext").TraceContextTextMapPropagator()
    context = _modules["opentelemetry.context"]
    attached: object = context.attach(
        propagator.extract({"traceparent": run.traceparent}, context.get_current())
    )
    return attached


def detach(attached: object) -> None:
    _modules["opentelemetry.context"].detach(attached)
