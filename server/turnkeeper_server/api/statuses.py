"""A refusal as a gRPC status."""

from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2

from turnkeeper.v1 import types_pb2 as pb

from ..writer import meters

_Code = grpc.StatusCode
CODES: dict[int, grpc.StatusCode] = {
    pb.REASON_INVALID: _Code.INVALID_ARGUMENT,
    pb.REASON_TOO_LARGE: _Code.INVALID_ARGUMENT,
    pb.REASON_BAD_KEY: _Code.UNAUTHENTICATED,
    pb.REASON_BAD_TOKEN: _Code.UNAUTHENTICATED,
    pb.REASON_FORBIDDEN: _Code.PERMISSION_DENIED,
    pb.REASON_UNKNOWN_AGENT: _Code.NOT_FOUND,
    pb.REASON_NOT_FOUND: _Code.NOT_FOUND,
    pb.REASON_STALE_TOKEN: _Code.FAILED_PRECONDITION,
    pb.REASON_BUSY: _Code.FAILED_PRECONDITION,
    pb.REASON_SESSION_CLOSED: _Code.FAILED_PRECONDITION,
    pb.REASON_REQUEST_REUSED: _Code.ALREADY_EXISTS,
    pb.REASON_KEY_USED: _Code.ALREADY_EXISTS,
    pb.REASON_EFFECT_MISMATCH: _Code.ALREADY_EXISTS,
    pb.REASON_TARGET_HELD: _Code.FAILED_PRECONDITION,
    pb.REASON_TARGET_NOT_HELD: _Code.FAILED_PRECONDITION,
    pb.REASON_DEADLOCK: _Code.FAILED_PRECONDITION,
    pb.REASON_OVER_BUDGET: _Code.RESOURCE_EXHAUSTED,
    pb.REASON_FULL: _Code.RESOURCE_EXHAUSTED,
    pb.REASON_WRONG_STATE: _Code.FAILED_PRECONDITION,
    pb.REASON_OVERLOADED: _Code.UNAVAILABLE,
    pb.REASON_UNAVAILABLE: _Code.UNAVAILABLE,
    pb.REASON_INTERNAL: _Code.INTERNAL,
}

# The sentence travels three times, once percent-encoded, and clients drop trailers past 8 KiB.
_SUMMARY_BYTES = 600
_SENTENCE_BYTES = 1_500
_DETAILS = "grpc-status-details-bin"


def _cut(text: str, size: int) -> str:
    data = text.encode()
    return text if len(data) <= size else data[:size].decode(errors="ignore") + "…"


async def abort(context: grpc.aio.ServicerContext[Any, Any], refusal: pb.Refusal) -> NoReturn:
    meters.refusals[refusal.reason] += 1
    code, summary = CODES[refusal.reason], _cut(refusal.message, _SUMMARY_BYTES)
    refusal.message = _cut(refusal.message, _SENTENCE_BYTES)
    reason = pb.Reason.Name(refusal.reason).removeprefix("REASON_")
    status = status_pb2.Status(code=code.value[0], message=summary)
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=reason, domain="turnkeeper", metadata=refusal.ids)
    )
    status.details.add().Pack(refusal)
    await context.abort(code, summary, ((_DETAILS, status.SerializeToString()),))


def refusal_in(error: grpc.aio.AioRpcError) -> pb.Refusal | None:
    refusal = pb.Refusal()
    details: Any = (error.trailing_metadata() or grpc.aio.Metadata()).get(_DETAILS, b"")
    found = any(detail.Unpack(refusal) for detail in status_pb2.Status.FromString(details).details)
    return refusal if found else None
