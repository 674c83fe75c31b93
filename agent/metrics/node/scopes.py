"""Scopes that several parts of the catalogue share."""

from collections.abc import Iterator

from ....collectors.readings.gpu import Gpu, GpuSample
from ...snapshot import Snapshot
from ..model import Labels, Scope

GPU_LABELS = ("gpu", "uuid")


def gpus(snapshot: Snapshot) -> Iterator[tuple[Labels, Gpu]]:
    if reading := snapshot.readings.gpus:
        yield from (((str(gpu.identity.index), gpu.identity.uuid), gpu) for gpu in reading.devices)


def gpu_samples(snapshot: Snapshot) -> Iterator[tuple[Labels, GpuSample]]:
    return ((labels, gpu.sample) for labels, gpu in gpus(snapshot) if gpu.sample)


NODE: Scope[Snapshot] = Scope((), lambda snapshot: [((), snapshot)])
GPU = Scope(GPU_LABELS, gpus)
GPU_SAMPLE = Scope(GPU_LABELS, gpu_samples)
