"""Decodes the kubelet's ListPodResourcesResponse, keeping only what concerns GPUs and RDMA."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..common.errors import CollectorError
from ..readings.workloads import Claim
from .device_names import DeviceName, parse_device_id, parse_dra_device

_GPU_DRIVER = "gpu.nvidia.com"
_MOST_CPUS = 8192
# SR-IOV plugins give a PCI address, which a DRA driver must spell with dashes. Others give the kernel's name.
_ADDRESS = re.compile(r"(?:pci-)?([0-9a-f]{4,5})[:-]([0-9a-f]{2})[:-]([0-9a-f]{2})[.-]([0-7])")
_KERNEL_NAME = re.compile(r"[a-z][a-z0-9_]{1,30}")


class Grant(NamedTuple):
    container: str
    device: DeviceName
    resource: str | None = None
    claim: Claim | None = None


class PodResources(NamedTuple):
    namespace: str
    name: str
    grants: frozenset[Grant]
    other_devices: frozenset[str]  # PCI addresses and names, of which some may be RDMA devices
    cpus: tuple[int, ...]  # of its containers that have a GPU
    memory_nodes: tuple[int, ...]


class PodDecoder:
    """The kubelet lists pods in a new order each time, so what is unchanged is recognised pod by pod."""

    def __init__(self) -> None:
        self._decoded: dict[bytes, PodResources | None] = {}

    def decode(self, reply: bytes) -> frozenset[PodResources]:
        from google.protobuf.message import DecodeError

        from .kubelet_rpc import MESSAGES

        before, decoded = self._decoded, {}
        try:
            for message in MESSAGES["ListPodResourcesResponse"].FromString(reply).pod_resources:
                digest = hashlib.sha256(message).digest()
                if digest in before:
                    decoded[digest] = before[digest]
                else:
                    decoded[digest] = _pod(MESSAGES["PodResources"].FromString(message))
        except DecodeError as error:
            raise CollectorError("the kubelet's reply is not a list of pod resources") from error
        self._decoded = decoded
        return frozenset(filter(None, decoded.values()))


def _pod(pod: Any) -> PodResources | None:
    grants: set[Grant] = set()
    others: set[str] = set()
    pinned = []
    for container in pod.containers:
        if own := set(_devices(container, others)):
            grants |= own
            pinned.append(container)
    if not grants and not others:
        return None
    cpus = [cpu for container in pinned for cpu in container.cpu_ids] or pod.cpu_ids
    memory = [block for container in pinned for block in container.memory] or pod.memory
    nodes = [node.ID for block in memory for node in block.topology.nodes]
    return PodResources(
        _text(pod.namespace), _text(pod.name), frozenset(grants), frozenset(others), _ids(cpus), _ids(nodes)
    )


def _devices(container: Any, others: set[str]) -> Iterator[Grant]:
    """Its GPUs, under whatever resource name. What might be an RDMA device is added to `others`."""
    name = _text(container.name)
    for devices in container.devices:
        for text in map(_text, devices.device_ids):
            if device := parse_device_id(text):
                yield Grant(name, device, resource=_text(devices.resource_name))
            else:
                others.update(_adapter_names(text))
    for claim in container.dynamic_resources:
        for resource in claim.claim_resources:
            driver, pool, text = map(_text, (resource.driver_name, resource.pool_name, resource.device_name))
            if driver == _GPU_DRIVER:
                described = Claim(_text(claim.claim_name), _text(claim.claim_namespace), driver, pool, text)
                yield Grant(name, parse_dra_device(text) or DeviceName(text), claim=described)
            else:
                others.update(_adapter_names(text))


def _adapter_names(text: str) -> list[str]:
    if found := _ADDRESS.fullmatch(text):
        return ["{}:{}:{}.{}".format(*found.groups())]
    return [text] if _KERNEL_NAME.fullmatch(text) else []


def _ids(numbers: list[int]) -> tuple[int, ...]:
    return tuple(sorted({number for number in numbers if 0 <= number < _MOST_CPUS}))


def _text(value: bytes) -> str:
    return value.decode(errors="replace")
