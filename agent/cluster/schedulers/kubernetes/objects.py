"""The few fields of Kubernetes' objects that are read. Decoding skips the rest, which is nearly all."""

from typing import Any, NamedTuple

import msgspec

DOMAIN = "railwatch.io"
TAINT = f"{DOMAIN}/fault"
NO_SCHEDULE = "NoSchedule"
# The DaemonSet controller disregards this effect, and yet the node keeps its place under the cap.
PREFER_NO_SCHEDULE = "PreferNoSchedule"
CONDITION = "RailwatchFault"
VERIFY_LABEL = f"{DOMAIN}/verify"
GPU = "nvidia.com/gpu"
GPU_DRIVER = "gpu.nvidia.com"  # NVIDIA's DRA driver, and its class of whole GPUs
MANAGED_BY = "app.kubernetes.io/managed-by"
OUR_RULES = {"labelSelector": f"{MANAGED_BY}=railwatch"}
LONGEST_NAME = 253


class OptionalResource(NamedTuple):
    """A kind of object that a cluster may lack, or serve in any of several versions."""

    group: str
    name: str
    versions: tuple[str, ...]  # the best first; they agree in the fields that are used here


RESOURCE_CLAIMS = OptionalResource("resource.k8s.io", "resourceclaims", ("v1", "v1beta2"))
RESOURCE_SLICES = OptionalResource("resource.k8s.io", "resourceslices", ("v1", "v1beta2"))
DEVICE_TAINT_RULES = OptionalResource("resource.k8s.io", "devicetaintrules", ("v1", "v1beta2", "v1alpha3"))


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
    annotations: dict[str, str] | None = None


class Object(Wire, frozen=True):
    metadata: Metadata = Metadata()


class PodMetadata(Metadata, frozen=True):
    owner_references: tuple[Owner, ...] | None = None


class Resources(Wire, frozen=True):
    limits: dict[str, str | int | float] | None = None


class Container(Wire, frozen=True):
    resources: Resources = Resources()


class Toleration(Wire, frozen=True):
    key: str = ""


class PodClaim(Wire, frozen=True):
    resource_claim_name: str | None = None


class PodSpec(Wire, frozen=True):
    node_name: str = ""
    priority: int | None = None
    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] | None = None
    tolerations: tuple[Toleration, ...] | None = None
    resource_claims: tuple[PodClaim, ...] | None = None


class PodStatus(Wire, frozen=True):
    resource_claim_statuses: tuple[PodClaim, ...] | None = None


class Pod(Object, frozen=True):
    metadata: PodMetadata = PodMetadata()
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class DeviceCount(Wire, frozen=True):
    device_class_name: str = ""
    allocation_mode: str = ""
    count: int = 1


class DeviceRequest(Wire, frozen=True):
    exactly: DeviceCount | None = None
    first_available: tuple[DeviceCount, ...] = ()


class DeviceClaim(Wire, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()


class ResourceClaimSpec(Wire, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class ResourceClaim(Object, frozen=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()


class Attribute(Wire, frozen=True):
    string: str | None = None


class SliceDevice(Wire, frozen=True):
    name: str = ""
    attributes: dict[str, Attribute] = {}


class Pool(Wire, frozen=True):
    name: str = ""
    generation: int = 0


class ResourceSliceSpec(Wire, frozen=True):
    driver: str = ""
    node_name: str | None = None
    pool: Pool = Pool()
    devices: tuple[SliceDevice, ...] | None = None


class ResourceSlice(Object, frozen=True):
    spec: ResourceSliceSpec = ResourceSliceSpec()


class DeviceSelector(Wire, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""


class DeviceTaintRuleSpec(Wire, frozen=True):
    device_selector: DeviceSelector = DeviceSelector()


class DeviceTaintRule(Object, frozen=True):
    spec: DeviceTaintRuleSpec = DeviceTaintRuleSpec()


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
