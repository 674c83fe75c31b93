"""Scopes that several parts of the catalogue share."""

from collections.abc import Iterator

from ....collectors.readings.gpu import Gpu, GpuSample
from ...snapshot import Snapshot
from ..model import Labels, Scope

GPU_LABELS = ("gpu", "uuid")


def gpus(snapshot: Snapshot) -> Iterator[tuple[Labels, Gpu]]:
    for gpu in snapshot.readings.gpus.devices if snapshot.readings.gpus else ():
        yield (str(gpu.identity.index), gpu.identity.uuid), gpu


def gpu_samples(snapshot: Snapshot) -> Iterator[tuple[Labels, GpuSample]]:
    return ((labels, gpu.sample) for labels, gpu in gpus(snapshot) if gpu.sample)


NODE: Scope[Snapshot] = Scope((), lambda snapshot: [((), snapshot)])
GPU = Scope(GPU_LABELS, gpus)
GPU_SAMPLE = Scope(GPU_LABELS, gpu_samples)
