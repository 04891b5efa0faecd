"""A client with nothing but gRPC's defaults and the proto, as one in any language would be."""

from contextlib import asynccontextmanager

import grpc
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2, status_pb2

from turnkeeper.v1 import admin_pb2, keeper_pb2
from turnkeeper.v1 import types_pb2 as pb

METHODS = {
    method.name: method
    for module in (keeper_pb2, admin_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
UNARY = [name for name, method in METHODS.items() if not method.server_streaming]


def request_of(method, **fields):
    return GetMessageClass(METHODS[method].input_type)(**fields)


class Plain:
    def __init__(self, channel, metadata):
        self.channel, self.metadata = channel, metadata

    @classmethod
    @asynccontextmanager
    async def of(cls, namespace):
        metadata = (
            ("authorization", f"Bearer {namespace.server.key}"),
            ("turnkeeper-namespace", namespace.name),
        )
        async with grpc.aio.insecure_channel(namespace.server.address) as channel:
            yield cls(channel, metadata)

    def showing(self, *metadata):
        return Plain(self.channel, metadata)

    def start(self, name, request=None, timeout=60):
        """Any RPC. Its requests are messages, or bytes to send as they are."""
        method = METHODS[name]
        shape = "_".join(
            "stream" if is_so else "unary" for is_so in (method.client_streaming, method.server_streaming)
        )
        stub = getattr(self.channel, shape)(
            f"/{method.containing_service.full_name}/{name}",
            lambda request: request if isinstance(request, bytes) else request.SerializeToString(),
            GetMessageClass(method.output_type).FromString,
        )
        return stub(request, metadata=self.metadata, timeout=timeout)

    def __call__(self, name, /, **fields):
        return self.start(name, request_of(name, **fields))


class Status:
    """How a call failed."""

    def __init__(self, error):
        self.code, self.message = error.code(), error.details()
        self.info, self.refusal = error_details_pb2.ErrorInfo(), pb.Refusal()
        packed = error.trailing_metadata().get("grpc-status-details-bin", b"")
        for detail in status_pb2.Status.FromString(packed).details:
            assert detail.Unpack(self.info) or detail.Unpack(self.refusal)
        self.reason = self.info.reason


async def refused(call):
    try:
        answer = await call
    except grpc.aio.AioRpcError as error:
        return Status(error)
    raise AssertionError(f"It was not refused: {answer}")
