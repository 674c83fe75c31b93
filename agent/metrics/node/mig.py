"""MIG instances."""

from collections.abc import Iterator

from ....collectors.readings.gpu import MigInstance
from ...snapshot import Snapshot
from ..model import Labels, Scope
from .scopes import GPU_LABELS, GPU_SAMPLE, gpu_samples


def _instances(snapshot: Snapshot) -> Iterator[tuple[Labels, MigInstance]]:
    for labels, sample in gpu_samples(snapshot):
        for instance in sample.mig_instances:
            yield (*labels, str(instance.gpu_instance)), instance


_INSTANCE = Scope((*GPU_LABELS, "gpu_instance"), _instances)

METRICS = (
    GPU_SAMPLE.gauge("mig_enabled", "Whether the GPU is in MIG mode.", lambda sample: sample.mig_enabled),
    _INSTANCE.info(
        "mig_info", "A GPU instance, with the driver's name for its profile.", profile=lambda i: i.profile
    ),
    _INSTANCE.gauge(
        "mig_device_info",
        "A compute instance: the MIG device that a workload is given.",
        lambda instance: {(d.compute_instance, d.uuid, d.profile): 1 for d in instance.devices},
        by=("compute_instance", "mig_uuid", "profile"),
    ),
    _INSTANCE.gauge("mig_slices", "Compute slices of the GPU that the instance holds.", lambda i: i.slices),
    _INSTANCE.gauge(
        "mig_memory_total_bytes",
        "Memory of the GPU instance, which its compute instances share.",
        lambda instance: instance.memory.total if instance.memory else None,
    ),
    _INSTANCE.gauge(
        "mig_memory_used_bytes",
        "Allocated memory of the GPU instance.",
        lambda instance: instance.memory.used if instance.memory else None,
    ),
    _INSTANCE.gauge(
        "mig_activity_ratio",
        "Share of the last interval in which a unit of the instance was busy.",
        lambda instance: instance.activity.busy,
        by="unit",
    ),
    _INSTANCE.gauge(
        "mig_sm_occupancy_ratio",
        "Resident warps against the most that the instance can hold.",
        lambda instance: instance.activity.sm_occupancy,
    ),
)
