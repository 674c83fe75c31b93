"""Scopes that several parts of the catalogue share."""

from collections.abc import Callable
from typing import TypeVar

from ....collectors.readings.gpu import Gpu, GpuSample
from ...snapshot import Snapshot
from ..model import Labels, Scope

GPU_LABELS = ("gpu", "uuid")
_Part = TypeVar("_Part")


def gpus(snapshot: Snapshot) -> list[tuple[Labels, Gpu]]:
    devices = snapshot.readings.gpus.devices if snapshot.readings.gpus else ()
    return [((str(gpu.identity.index), gpu.identity.uuid), gpu) for gpu in devices]


def gpu_samples(snapshot: Snapshot) -> list[tuple[Labels, GpuSample]]:
    return [(labels, gpu.sample) for labels, gpu in gpus(snapshot) if gpu.sample]


def sample_part(get: Callable[[GpuSample], _Part | None]) -> Scope[_Part]:
    """A part that seldom changes has a scope of its own, so that its series are seldom made again."""
    return Scope(
        GPU_LABELS,
        lambda snapshot: [
            (labels, part) for labels, s in gpu_samples(snapshot) if (part := get(s)) is not None
        ],
    )


NODE: Scope[Snapshot] = Scope((), lambda snapshot: [((), snapshot)])
GPU_SAMPLE = Scope(GPU_LABELS, gpu_samples)
