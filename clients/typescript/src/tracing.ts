/** Trace context in and out. This does nothing unless the application has set up OpenTelemetry. */
import { context, isSpanContextValid, trace } from "@opentelemetry/api";

export function currentTraceparent(): string {
  const span = trace.getSpanContext(context.active());
  if (!span || !isSpanContextValid(span)) return "";
  return `00-${span.traceId}-${span.spanId}-${span.traceFlags.toString(16).padStart(2, "0")}`;
}

/** Call `action` with a run's span as the active one. */
export function underSpan<T>(traceparent: string, action: () => T): T {
  const [, traceId, spanId, flags] = traceparent.split("-");
  if (!traceId || !spanId || !flags) return action();
  const span = { traceId, spanId, traceFlags: Number.parseInt(flags, 16), isRemote: true };
  return context.with(trace.setSpanContext(context.active(), span), action);
}
