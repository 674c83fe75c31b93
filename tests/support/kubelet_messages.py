"""Pods, and their encoding as the kubelet's v1.ListPodResourcesResponse."""

import random
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class DraDevice(NamedTuple):
    claim: str
    device: str
    driver: str = "gpu.nvidia.com"
    pool: str = "node"


class SimulatedContainer(NamedTuple):
    name: str
    devices: Mapping[str, Sequence[str]] = {}  # ids by resource name
    claims: Sequence[DraDevice] = ()
    cpus: Sequence[int] = ()
    memory_nodes: Sequence[int] = ()


class SimulatedPod(NamedTuple):
    namespace: str
    name: str
    containers: Sequence[SimulatedContainer] = ()


def list_response(pods: Iterable[SimulatedPod], rng: random.Random) -> bytes:
    """The kubelet keeps pods and devices in Go maps, so each reply has them in a new order."""
    return _shuffled([_field(1, _pod(pod, rng)) for pod in pods], rng)


def _pod(pod: SimulatedPod, rng: random.Random) -> bytes:
    containers = [_field(3, _container(each, pod.namespace, rng)) for each in pod.containers]
    return b"".join([_field(1, pod.name), _field(2, pod.namespace), *containers])


def _container(container: SimulatedContainer, namespace: str, rng: random.Random) -> bytes:
    devices = [  # an entry for each id, as the device manager makes them
        _field(2, _field(1, resource) + _field(2, id))
        for resource, ids in container.devices.items()
        for id in ids
    ]
    parts = [_field(1, container.name), _shuffled(devices, rng)]
    if container.cpus:
        parts.append(_field(3, b"".join(map(_varint, container.cpus))))
    if container.memory_nodes:
        nodes = b"".join(
            _field(1, b"\x08" + _varint(node) if node else b"") for node in container.memory_nodes
        )
        parts.append(_field(4, _field(1, "memory") + _field(3, nodes)))
    for each in container.claims:
        resource = _field(2, each.driver) + _field(3, each.pool) + _field(4, each.device)
        parts.append(_field(5, _field(2, each.claim) + _field(3, namespace) + _field(4, resource)))
    return b"".join(parts)


def _shuffled(parts: list[bytes], rng: random.Random) -> bytes:
    rng.shuffle(parts)
    return b"".join(parts)


def _field(number: int, value: str | bytes) -> bytes:
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
