"""Where telemetry goes, as the standard OTEL_* variables say. Reading them imports no OpenTelemetry."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

_GRPC_PORT = 4317
_JAEGER_PORT = 16686


class BadSetting(Exception):
    pass


@dataclass(frozen=True)
class Endpoint:
    # Over HTTP, with the signal's path.
    url: str
    grpc: bool

    @property
    def shown(self) -> str:
        """Without whatever in a URL could be a secret."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def option(signal: str, name: str) -> str:
    """`signal` is `traces` or `metrics`."""
    return _variable(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def configured(signal: str) -> Endpoint | None:
    exporters = (_variable(f"OTEL_{signal.upper()}_EXPORTER") or "otlp").lower().replace(" ", "").split(",")
    if _variable("OTEL_SDK_DISABLED").lower() == "true" or "otlp" not in exporters:
        return None
    if own := _variable(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT"):
        return endpoint(signal, own, is_base=False)
    shared = _variable("OTEL_EXPORTER_OTLP_ENDPOINT")
    return endpoint(signal, shared) if shared else None


def endpoint(signal: str, text: str, is_base: bool = True) -> Endpoint:
    text, protocol = text.strip(), option(signal, "PROTOCOL").lower()
    if protocol not in ("", "grpc", "http/protobuf"):
        raise BadSetting(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}. Set it to grpc or http/protobuf.")
    try:
        parts = urlsplit(text if "://" in text else "//" + text)
        port = parts.port
        if not parts.scheme:
            # Nothing crosses a network in clear unless someone has said so.
            local = parts.hostname in ("localhost", "127.0.0.1", "::1")
            clear = local or option(signal, "INSECURE").lower() == "true"
            parts = parts._replace(scheme="http" if clear else "https")
        if parts.scheme not in ("http", "https") or not parts.hostname or " " in text:
            raise ValueError
    except ValueError:
        raise BadSetting("The OTLP endpoint is not a URL such as http://localhost:4318.") from None
    if parts.username:
        raise BadSetting("The OTLP endpoint has a user name. Put credentials in OTEL_EXPORTER_OTLP_HEADERS.")
    grpc = protocol == "grpc" or (not protocol and port == _GRPC_PORT)
    path = parts.path.rstrip("/")
    if not grpc and (is_base or not path) and not path.endswith(f"/v1/{signal}"):
        parts = parts._replace(path=f"{path}/v1/{signal}")
    return Endpoint(parts.geturl(), grpc)


def trace_url(id: str) -> str:
    """Unless TURNKEEPER_TRACE_URL says otherwise, the collector is taken for a Jaeger on its usual port."""
    if template := _variable("TURNKEEPER_TRACE_URL"):
        whole = template if "{trace_id}" in template else template.rstrip("/") + "/trace/{trace_id}"
        return whole.replace("{trace_id}", id)
    if collector := configured("traces"):
        host = urlsplit(collector.url).hostname or ""
        return f"http://{f'[{host}]' if ':' in host else host}:{_JAEGER_PORT}/trace/{id}"
    return ""


def resource() -> dict[str, str]:
    from opentelemetry.sdk.resources import OTELResourceDetector

    given = OTELResourceDetector().detect().attributes
    return {"service.name": "turnkeeper"} | {key: str(value) for key, value in given.items()}
