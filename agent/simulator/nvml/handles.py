"""Device handles. Each names a slot, a card, a partition and a MIG device, so it can go stale."""

from typing import NamedTuple

import pynvml

from ..gpu import SimulatedGpu, SimulatedMigDevice
from ..node import SimulatedNode
from .abi import require, valid

_BASE = 0x7E00 << 32


class DeviceHandle(NamedTuple):
    """What a call is about, and when."""

    node: SimulatedNode
    gpu: SimulatedGpu
    mig: SimulatedMigDevice | None
    now: float

    @property
    def timestamp(self) -> int:
        """Unix time in microseconds."""
        return int((self.node.state.wall_origin + self.now) * 1e6)


def handle(gpu: SimulatedGpu, mig: SimulatedMigDevice | None = None) -> int:
    within = (gpu.partition % 256) << 24 | (mig.index_in_gpu + 1) << 8 if mig else 0
    return _BASE | within | (gpu.card % 256) << 16 | gpu.number << 4


def gpu_of(node: SimulatedNode, value: int) -> SimulatedGpu:
    slot = value >> 4 & 0xF
    valid(value >> 32 == _BASE >> 32 and slot < len(node.gpus))
    return node.gpus[slot]


def mig_of(gpu: SimulatedGpu, value: int) -> SimulatedMigDevice | None:
    require(value >> 16 & 0xFF == gpu.card % 256, pynvml.NVML_ERROR_GPU_IS_LOST)
    if not (position := value >> 8 & 0xFF):
        return None
    valid(value >> 24 & 0xFF == gpu.partition % 256 and position <= len(gpu.mig_devices))
    return gpu.mig_devices[position - 1]
