"""Metrics, by OpenTelemetry and for Prometheus. Nothing imports this unless one of them is asked for."""
