"""A snapshot as dcgm-exporter sees a node: a list of GPUs and MIG instances."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ....collectors.dcgm import fields
from ....collectors.readings.dcgm import EntityKind, RawValue
from ....collectors.readings.events import EventKind, EventTally
from ....collectors.readings.gpu import Activity, Gpu, GpuIdentity, Gpus, GpuSample, Memory, MigInstance
from ....collectors.readings.node import CollectorState
from ....collectors.readings.workloads import Allocation
from ...settings.compat import Devices
from ...snapshot import Snapshot
from ..node.scopes import gpu_samples

_GPU_SOURCES = ("nvml", "dcgm")  # in order of preference
_KINDS = (EntityKind.NODE, EntityKind.GPU, EntityKind.GPU_INSTANCE)
NO_SAMPLE = GpuSample()


def sample_time(snapshot: Snapshot) -> float:
    """When the GPUs were read. A snapshot that some other update brought about is later than that."""
    times = {s.name: s.last_success for s in snapshot.readings.collectors if s.state is CollectorState.OK}
    return next((time for name in _GPU_SOURCES if (time := times.get(name)) is not None), snapshot.time)


class NvLinkRates:
    """Bytes a second, both ways together, between the last two samples that it was given."""

    def __init__(self) -> None:
        self._time: float | None = None
        self._boot_time: float | None = None
        self._totals: dict[str, dict[int, int]] = {}
        self._rates: dict[str, dict[int, float]] = {}

    def update(self, snapshot: Snapshot) -> Mapping[str, Mapping[int, float]]:
        """By GPU UUID, then by link."""
        time = sample_time(snapshot)
        if time == self._time:
            return self._rates
        totals = {
            uuid: {
                link.link: link.transmit_bytes + link.receive_bytes
                for link in sample.nvlinks
                if link.transmit_bytes is not None and link.receive_bytes is not None
            }
            for (_, uuid), sample in gpu_samples(snapshot)
        }
        # The boot time moves when the wall clock is stepped, and then the time between the two is unknown.
        boot_time = snapshot.readings.host.boot_time if snapshot.readings.host else None
        seconds = 0 if self._time is None or boot_time != self._boot_time else time - self._time
        self._rates = {
            uuid: {
                link: (total - before[link]) / seconds
                for link, total in links.items()
                if link in before and total >= before[link]  # a GPU reset clears the counters
            }
            for uuid, links in totals.items()
            if seconds > 0 and (before := self._totals.get(uuid))
        }
        self._time, self._boot_time, self._totals = time, boot_time, totals
        return self._rates


@dataclass(slots=True)
class ExportedDevice:
    """An instance has its own memory and activity. The rest is its GPU's, as in DCGM."""

    snapshot: Snapshot
    gpus: Gpus
    identity: GpuIdentity
    sample: GpuSample  # NO_SAMPLE while the GPU does not answer
    memory: Memory | None
    activity: Activity
    xids: Sequence[EventTally]
    nvlink_rates: Mapping[int, float]
    dcgm: Mapping[int, RawValue]
    instance: MigInstance | None = None
    share: Allocation | None = None  # set where the series is one pod's part of the device

    @property
    def gpu_instance(self) -> int | None:
        return self.instance.gpu_instance if self.instance else None


def devices(
    snapshot: Snapshot, chosen: Devices, rates: Mapping[str, Mapping[int, float]]
) -> Iterator[ExportedDevice]:
    readings = snapshot.readings
    if not readings.gpus:
        return
    xids = defaultdict(list)
    for tally in readings.events.tallies:
        if tally.last.kind is EventKind.XID:
            xids[tally.last.device].append(tally)
    entities = readings.dcgm.fields if readings.dcgm else ()
    dcgm = {(e.entity.uuid, e.entity.gpu_instance): e.values for e in entities if e.entity.kind in _KINDS}
    for gpu in readings.gpus.devices:
        identity, sample = gpu.identity, gpu.sample or NO_SAMPLE
        whole = ExportedDevice(
            snapshot,
            readings.gpus,
            identity,
            sample,
            sample.memory,
            sample.activity,
            xids[identity.pci_address] if identity.pci_address else (),
            rates.get(identity.uuid, {}),
            dcgm.get((None, None), {}) | dcgm.get((identity.uuid, None), {}),
        )
        if _has_own_series(gpu, chosen):
            yield whole
        if not chosen.instances:
            continue
        for instance in sample.mig_instances:
            yield replace(
                whole,
                instance=instance,
                memory=instance.memory,
                activity=instance.activity,
                dcgm=_inherited(whole.dcgm) | dcgm.get((identity.uuid, instance.gpu_instance), {}),
            )


def _has_own_series(gpu: Gpu, chosen: Devices) -> bool:
    if chosen.flexible:
        return not (gpu.sample and gpu.sample.mig_instances)
    return chosen.whole and (chosen.indexes is None or gpu.identity.index in chosen.indexes)


def _inherited(values: Mapping[int, RawValue]) -> dict[int, RawValue]:
    """A GPU's values, less those that each instance has for itself."""
    known = fields.by_id()
    return {id_: value for id_, value in values.items() if known[id_].level is not EntityKind.GPU_INSTANCE}


def bus_id(identity: GpuIdentity) -> str:
    """As NVML spells it: an 8-digit domain, in capitals."""
    return identity.pci_address.upper().rjust(len("00000000:00:00.0"), "0") if identity.pci_address else ""
