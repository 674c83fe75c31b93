"""The calls that tell where a GPU is and what it is joined to: PCI, NVLink and the fabric."""

from functools import lru_cache
from typing import Any

import pynvml

from ..faults import Condition
from ..parts import BLACKWELL, HOPPER, NVIDIA
from ..seeded_random import SeededRandom
from ..timeline import Conditions
from . import fields
from .abi import at, fill, number, one_of, require, valid, versioned
from .handles import DeviceHandle

_MAX_LINKS = 18
_NO_ADDRESS = "ffffffff:ff:ff.0"
_HEALTH_FLAGS = (
    Condition.FABRIC_DEGRADED,
    Condition.ROUTE_RECOVERY,
    Condition.ROUTE_UNHEALTHY,
    Condition.ACCESS_TIMEOUT,
)
_HEALTHY, _UNHEALTHY, _LIMITED_CAPACITY = 1, 2, 3


def nvlink(device: DeviceHandle, link: int) -> int:
    valid(link < _MAX_LINKS)
    require(link < device.gpu.model.nvlinks and not device.gpu.slot.mig)
    return link


def remote_pci_info(device: DeviceHandle, link: Any, pointer: Any) -> None:
    machine, peer = device.gpu.machine, device.gpu.slot.bridged_to
    index = nvlink(device, number(link))
    require(device.gpu.nvlinks[index].up)
    if peer is not None:
        pci_info(pointer, machine.gpus[peer].path[-1], machine.gpu_model.card.device)
    elif machine.nvswitches:
        switch = machine.nvswitches[device.gpu.switch_of(index)]
        pci_info(pointer, switch.path[-1], switch.card.device)
    else:
        pci_info(pointer, _NO_ADDRESS)


def remote_type(device: DeviceHandle, link: int) -> int:
    if not device.gpu.nvlinks[nvlink(device, link)].up:
        return 255
    return 2 if device.gpu.slot.bridged_to is None else 0


def errors(device: DeviceHandle, link: int, counter: int) -> int:
    require(device.gpu.model.architecture < BLACKWELL)
    name = one_of(counter, ("replay", "recovery", "crc", "crc_data", "ecc"))
    return fields.FieldQuery(device).errors(name, nvlink(device, link))


def fabric(device: DeviceHandle, struct: Any) -> None:
    gpu, state = device.gpu, device.node.state
    if gpu.model.architecture < HOPPER:
        struct.state = 0
        return
    ready = Condition.FABRIC_STARTING not in gpu.conditions
    in_rack = ready and gpu.machine.multi_node_nvlink
    struct.clusterUuid[:] = _cluster_uuid(state.seed, state.nvlink_domain) if in_rack else bytes(16)
    fill(struct, state=3 if ready else 2, status=0, cliqueId=2 if in_rack else 0)
    if hasattr(struct, "healthMask"):
        struct.healthMask = _health_mask(gpu.conditions) if in_rack else 0
    if hasattr(struct, "healthSummary"):
        struct.healthSummary = _health_summary(gpu.conditions) if in_rack else 0


def _health_mask(conditions: Conditions) -> int:
    """Two bits for each flag, 1 for true and 2 for false; then the misconfiguration, of which 1 is none."""
    flags = sum((1 if flag in conditions else 2) << 2 * place for place, flag in enumerate(_HEALTH_FLAGS))
    return flags | int(conditions.get(Condition.MISCONFIGURED, 1)) << 8


def _health_summary(conditions: Conditions) -> int:
    if conditions.keys() & {Condition.ROUTE_UNHEALTHY, Condition.ACCESS_TIMEOUT, Condition.MISCONFIGURED}:
        return _UNHEALTHY
    return _LIMITED_CAPACITY if Condition.FABRIC_DEGRADED in conditions else _HEALTHY


@lru_cache(maxsize=1)
def _cluster_uuid(seed: int, domain: int) -> bytes:
    return SeededRandom(seed, domain).bits(128).to_bytes(16)


def fabric_v(device: DeviceHandle, pointer: Any) -> None:
    kinds = {pynvml.nvmlGpuFabricInfo_v2: pynvml.c_nvmlGpuFabricInfo_v2_t}
    if device.gpu.machine.driver_version >= (580,):
        kinds[pynvml.nvmlGpuFabricInfo_v3] = pynvml.c_nvmlGpuFabricInfo_v3_t
    fabric(device, versioned(pointer, kinds))


def pci_info(pointer: Any, address: str, device_id: int = 0, subsystem: int = 0) -> None:
    domain, bus, device = (int(part, 16) for part in address[:-2].split(":"))
    tail = f"{bus:02X}:{device:02X}.0"
    fill(
        at(pointer, pynvml.nvmlPciInfo_t),
        busIdLegacy=f"{domain & 0xFFFF:04X}:{tail}".encode(),
        busId=f"{domain:08X}:{tail}".encode(),
        domain=domain,
        bus=bus,
        device=device,
        pciDeviceId=device_id << 16 | NVIDIA,
        pciSubSystemId=subsystem << 16 | NVIDIA,
    )
