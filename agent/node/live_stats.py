"""The document of /v1/vitals, from a snapshot."""

from collections import Counter
from collections.abc import Iterator, Mapping

from ...collectors.readings.gpu import GpuSample
from ..metrics.node import infiniband
from ..protocol import GpuLiveStats, LiveStats
from ..snapshot import Snapshot
from ..topology.graph import EdgeKind, Load, PciVertex, PortVertex
from ..topology.node.paths import paths_of

_Counted = Iterator[tuple[str, Mapping[str, int]]]


def live_stats(snapshot: Snapshot, loads: dict[str, Load], now: float, interval: float) -> LiveStats:
    gpus = snapshot.readings.gpus.devices if snapshot.readings.gpus else ()
    by_uuid = {gpu.identity.uuid: gpu.sample for gpu in gpus if gpu.sample}
    samples = {gpu.id: by_uuid[gpu.uuid] for gpu in snapshot.graph.gpus if gpu.uuid in by_uuid}
    errors: dict[str, Counter[str]] = {}
    for edge, counts in (*_of_gpus(snapshot, samples), *_of_pcie(snapshot), *_of_cables(snapshot)):
        if counts and edge in snapshot.graph.edge:
            errors.setdefault(edge, Counter()).update(counts)
    return LiveStats(
        age=round(max(0.0, now - snapshot.time), 3),
        interval=interval,
        loads=loads,
        errors={edge: dict(counts) for edge, counts in errors.items()},
        gpus={name: _gpu(sample) for name, sample in samples.items()},
    )


def _gpu(sample: GpuSample) -> GpuLiveStats:
    return GpuLiveStats(
        utilization=sample.utilization.get("gpu"),
        memory_used=sample.memory.used if sample.memory else None,
        temperature=sample.temperature,
        power=sample.power,
        power_limit=sample.power_limit,
    )


def _of_gpus(snapshot: Snapshot, samples: Mapping[str, GpuSample]) -> _Counted:
    for gpu, sample in samples.items():
        pcie = {"replays": sample.pcie.replays, "recoveries": sample.pcie.recoveries}
        yield f"{EdgeKind.PCIE}:{gpu}", {name: count for name, count in pcie.items() if count is not None}
        for edge in paths_of(snapshot.graph).nvlinks(gpu):
            for link in sample.nvlinks:
                # An edge lists the link numbers of its source only.
                source = snapshot.graph.vertex[edge.source]
                to_source = isinstance(source, PciVertex) and source.pci_address == link.remote_pci_address
                on_edge = link.link in edge.links if edge.source == gpu else to_source
                if on_edge:
                    yield edge.id, link.errors


def _of_pcie(snapshot: Snapshot) -> _Counted:
    """Either end of a link may be the one that logs its errors."""
    devices = {each.address: each for each in snapshot.readings.pci.devices} if snapshot.readings.pci else {}
    for vertex in snapshot.graph.all(PciVertex):
        device = devices.get(vertex.pci_address or "")
        for end in filter(None, (device, device and devices.get(device.parent or ""))):
            yield f"{EdgeKind.PCIE}:{vertex.id}", {f"aer_{name}": n for name, n in end.aer_errors.items()}


def _of_cables(snapshot: Snapshot) -> _Counted:
    names = {adapter.id: adapter.name for adapter in snapshot.graph.adapters}
    ports = {(names.get(port.adapter), str(port.number)): port.id for port in snapshot.graph.all(PortVertex)}
    for labels, reading in infiniband.ports(snapshot):
        if port := ports.get((labels[0], labels[1])):
            yield f"{EdgeKind.CABLE}:{port}", infiniband.counter_families(reading)["errors"]
