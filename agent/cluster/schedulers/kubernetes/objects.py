"""The few fields of Kubernetes' objects that are read. Decoding skips the rest, which is nearly all."""

from typing import Any

import msgspec

DOMAIN = "railwatch.io"
TAINT = f"{DOMAIN}/fault"
CONDITION = "RailwatchFault"
GPU = "nvidia.com/gpu"
LONGEST_NAME = 253


def is_gpu(resource: str) -> bool:
    """Whole, shared (`nvidia.com/gpu.shared`) or a MIG instance."""
    return resource.startswith((GPU, "nvidia.com/mig-"))


class Wire(msgspec.Struct, frozen=True, rename="camel", gc=False):
    pass


class Owner(Wire, frozen=True):
    kind: str = ""
    name: str = ""


class Metadata(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None


class Object(Wire, frozen=True):
    metadata: Metadata = Metadata()


class PodMetadata(Metadata, frozen=True):
    annotations: dict[str, str] | None = None
    owner_references: tuple[Owner, ...] | None = None


class Resources(Wire, frozen=True):
    limits: dict[str, str | int | float] | None = None


class Container(Wire, frozen=True):
    resources: Resources = Resources()


class PodSpec(Wire, frozen=True):
    node_name: str = ""
    priority: int | None = None
    containers: tuple[Container, ...] | None = None


class Pod(Object, frozen=True):
    metadata: PodMetadata = PodMetadata()
    spec: PodSpec = PodSpec()


class NodeCondition(Wire, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class NodeSpec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[dict[str, Any], ...] | None = None  # whole, because they are written back


class NodeStatus(Wire, frozen=True):
    capacity: dict[str, str] | None = None
    conditions: tuple[NodeCondition, ...] | None = None


class NodeObject(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Endpoint(Wire, frozen=True):
    addresses: tuple[str, ...] = ()
    node_name: str | None = None


class EndpointPort(Wire, frozen=True):
    name: str | None = None
    port: int | None = None


class EndpointSlice(Object, frozen=True):
    address_type: str = ""
    endpoints: tuple[Endpoint, ...] | None = None
    ports: tuple[EndpointPort, ...] | None = None
