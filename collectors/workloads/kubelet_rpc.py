"""The one call of the kubelet's podresources/v1 API. Importing this module loads grpclib and protobuf.

The fields that are read are declared here, since code that protoc generates is tied to a runtime's release.
"""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from ..common.errors import CollectorError

LIST = "/v1.PodResourcesLister/List"
_CALLS_PER_CONNECTION = 100  # h2 remembers every closed stream, up to 6 MiB of them

# Each field's number and type; a list is a repeated field. Strings are declared as bytes, which are the same
# on the wire, or one plugin's id that is not UTF-8 would cost the whole reply.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "ListPodResourcesResponse": {"pod_resources": (1, ["bytes"])},  # each is decoded only if it has changed
    "PodResources": {
        "name": (1, "bytes"),
        "namespace": (2, "bytes"),
        "containers": (3, ["ContainerResources"]),
        "cpu_ids": (4, ["int64"]),
        "memory": (5, ["ContainerMemory"]),
    },
    "ContainerResources": {
        "name": (1, "bytes"),
        "devices": (2, ["ContainerDevices"]),
        "cpu_ids": (3, ["int64"]),
        "memory": (4, ["ContainerMemory"]),
        "dynamic_resources": (5, ["DynamicResource"]),
    },
    "ContainerDevices": {"resource_name": (1, "bytes"), "device_ids": (2, ["bytes"])},
    "ContainerMemory": {"topology": (3, "TopologyInfo")},
    "TopologyInfo": {"nodes": (1, ["NUMANode"])},
    "NUMANode": {"ID": (1, "int64")},
    "DynamicResource": {
        "claim_name": (2, "bytes"),
        "claim_namespace": (3, "bytes"),
        "claim_resources": (4, ["ClaimResource"]),
    },
    "ClaimResource": {"driver_name": (2, "bytes"), "pool_name": (3, "bytes"), "device_name": (4, "bytes")},
}


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="podresources.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number, label="LABEL_OPTIONAL")
            if isinstance(kind, list):
                field.label, kind = field.LABEL_REPEATED, kind[0]
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


MESSAGES = _message_classes()


class RawCodec(CodecBase):
    """Leaves messages as bytes, so that a large one can be decoded off the event loop."""

    __content_subtype__ = "proto"

    def encode(self, message: bytes, message_type: Any) -> bytes:
        return message

    def decode(self, data: bytes, message_type: Any) -> bytes:
        return data


class PodResourcesClient:
    """Connects when first called, and again after the kubelet restarts. Replies have no size limit."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._channel = Channel(path=str(socket), codec=RawCodec())
        self._list: UnaryUnaryMethod[Any, Any] = UnaryUnaryMethod(self._channel, LIST, bytes, bytes)
        self._calls = 0

    async def list(self) -> bytes:
        try:
            reply: bytes | None = await self._list(b"")
        except BaseException as error:
            self.close()  # also when given up on: a connection that hung once would hang again
            if isinstance(error, GRPCError):
                raise CollectorError(
                    f"the kubelet answered {error.status.name}: {error.message!r}"
                ) from error
            if isinstance(error, OSError | ProtocolError | StreamTerminatedError):
                reason = getattr(error, "strerror", None) or error
                raise CollectorError(f"cannot ask the kubelet at {self._socket}: {reason}") from error
            raise
        self._calls += 1
        if self._calls % _CALLS_PER_CONNECTION == 0:
            self.close()
        return reply or b""

    def close(self) -> None:
        self._channel.close()
