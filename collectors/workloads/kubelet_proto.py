"""The fields of the kubelet's podresources/v1 API that are read. Importing this module loads protobuf.

They are declared here, since code that protoc generates is tied to a release of the runtime.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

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
