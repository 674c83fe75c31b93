"""Decodes the kubelet's ListPodResourcesResponse, keeping only what concerns GPUs and RDMA.

The wire format is walked directly, so that a reply of megabytes is never built as objects and no protobuf
runtime is loaded.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..common.errors import CollectorError
from ..readings.workloads import Claim
from .device_names import DeviceName, parse_device_id, parse_dra_device

_GPU_DRIVER = "gpu.nvidia.com"
_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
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
        before, decoded = self._decoded, {}
        try:
            for message in _messages(reply, 1):
                digest = hashlib.sha256(message).digest()
                decoded[digest] = before[digest] if digest in before else _pod(message)
        except (IndexError, ValueError) as error:
            raise CollectorError("the kubelet's reply is not a list of pod resources") from error
        self._decoded = decoded
        return frozenset(filter(None, decoded.values()))


def _pod(message: bytes) -> PodResources | None:
    fields = _Fields(message)
    grants: set[Grant] = set()
    others: set[str] = set()
    pinned = []
    for container in map(_Fields, fields.messages(3)):
        own = set(_devices(container, others))
        grants |= own
        if own:
            pinned.append(container)
    if not grants and not others:
        return None
    cpus = [cpu for container in pinned for cpu in container.numbers(3)] or fields.numbers(4)
    memory = [block for container in pinned for block in container.messages(4)] or fields.messages(5)
    nodes = [
        (_Fields(node).numbers(1) or [0])[-1]  # node 0 is an empty message
        for block in memory
        for topology in _messages(block, 3)
        for node in _messages(topology, 1)
    ]
    return PodResources(
        fields.text(2), fields.text(1), frozenset(grants), frozenset(others), _ids(cpus), _ids(nodes)
    )


def _devices(container: "_Fields", others: set[str]) -> Iterator[Grant]:
    """Its GPUs, under whatever resource name. What might be an RDMA device is added to `others`."""
    name = container.text(1)
    for devices in map(_Fields, container.messages(2)):
        for text in map(_text, devices.messages(2)):
            if device := parse_device_id(text):
                yield Grant(name, device, resource=devices.text(1))
            else:
                others.update(_adapter_names(text))
    for claim in map(_Fields, container.messages(5)):
        for resource in map(_Fields, claim.messages(4)):
            driver, text = resource.text(2), resource.text(4)
            if driver == _GPU_DRIVER:
                described = Claim(claim.text(2), claim.text(3), driver, resource.text(3), text)
                yield Grant(name, parse_dra_device(text) or DeviceName(text), claim=described)
            else:
                others.update(_adapter_names(text))


def _adapter_names(text: str) -> list[str]:
    if found := _ADDRESS.fullmatch(text):
        return ["{}:{}:{}.{}".format(*found.groups())]
    return [text] if _KERNEL_NAME.fullmatch(text) else []


def _ids(numbers: list[int]) -> tuple[int, ...]:
    return tuple(sorted({number for number in numbers if number < _MOST_CPUS}))  # -1 arrives as 2**64 - 1


def _text(value: bytes) -> str:
    return value.decode(errors="replace")


class _Fields:
    def __init__(self, message: bytes) -> None:
        self._values: dict[int, list[int | bytes]] = {}
        for number, value in _walk(message):
            self._values.setdefault(number, []).append(value)

    def messages(self, number: int) -> list[bytes]:
        return [value for value in self._values.get(number, ()) if isinstance(value, bytes)]

    def text(self, number: int) -> str:
        return _text((self.messages(number) or [b""])[-1])

    def numbers(self, number: int) -> list[int]:
        """A repeated integer, packed or not."""
        found = []
        for value in self._values.get(number, ()):
            if isinstance(value, int):
                found.append(value)
                continue
            offset = 0
            while offset < len(value):
                each, offset = _varint(value, offset)
                found.append(each)
        return found


def _messages(message: bytes, wanted: int) -> Iterator[bytes]:
    return (value for number, value in _walk(message) if number == wanted and isinstance(value, bytes))


def _walk(message: bytes) -> Iterator[tuple[int, int | bytes]]:
    offset = 0
    while offset < len(message):
        tag, offset = _varint(message, offset)
        if (kind := tag & 7) in _FIXED_SIZES:
            offset += _FIXED_SIZES[kind]
        elif kind == _VARINT:
            value, offset = _varint(message, offset)
            yield tag >> 3, value
        elif kind == _BYTES:
            length, start = _varint(message, offset)
            offset = start + length
            yield tag >> 3, message[start:offset]
        else:
            raise ValueError("unknown wire type")
    if offset > len(message):
        raise ValueError("cut short")


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    if (byte := data[offset]) < 0x80:
        return byte, offset + 1
    value = 0
    for place, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, offset + place + 1
    raise ValueError("a number does not end")
