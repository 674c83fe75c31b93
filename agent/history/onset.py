"""What a node's readings say of a faulty part at the onset. A reboot would erase it."""

from collections.abc import Iterator

from msgspec.structs import replace

from ...collectors.kernel_log.messages import without_process_name
from ...collectors.readings.gpu import Gpu
from ...collectors.readings.node import Readings
from ...collectors.readings.rdma import COUNTER_CEILINGS, TRAFFIC_COUNTERS
from ..topology.graph import NODE, AdapterVertex, GpuVertex, Graph, PciVertex, Vertex
from .recorder import MOST_KERNEL_LINES
from .records import Incident

_LINES_BEFORE = 300.0  # seconds before the onset
_LONGEST_LINE = 400


class OnsetEvidence:
    def __init__(self) -> None:
        self._last_seen: dict[str, Gpu] = {}  # by UUID: a lost GPU no longer tells its counts

    def follow(self, readings: Readings) -> None:
        if readings.gpus and readings.gpus.devices:
            self._last_seen = {
                gpu.identity.uuid: gpu if gpu.sample else self._last_seen.get(gpu.identity.uuid, gpu)
                for gpu in readings.gpus.devices
            }

    def added_to(self, incident: Incident, graph: Graph, readings: Readings) -> Incident:
        vertex = graph.vertex.get(incident.device)
        uuid = vertex.uuid if isinstance(vertex, GpuVertex) else None
        address = vertex.pci_address if isinstance(vertex, PciVertex) else None
        return replace(
            incident,
            uuid=vertex.guid if isinstance(vertex, AdapterVertex) else uuid,
            counts=error_counts(vertex, self._last_seen.get(uuid or ""), readings),
            kernel_lines=_kernel_lines(readings, address, incident),
            simulated=graph.simulated,
        )


def error_counts(vertex: Vertex | None, gpu: Gpu | None, readings: Readings) -> dict[str, int]:
    """Those that are not 0."""
    if isinstance(vertex, AdapterVertex):
        return {name: count for name, count in _port_counts(readings, vertex.name) if count}
    return {name: count for name, count in _gpu_counts(gpu) if count} if gpu else {}


def _gpu_counts(gpu: Gpu) -> Iterator[tuple[str, int | None]]:
    if sample := gpu.sample:
        groups = {
            "ecc_volatile": sample.ecc.volatile,
            "ecc_lifetime": sample.ecc.lifetime,
            "sram_volatile": sample.ecc.sram_volatile,
            "sram_lifetime": sample.ecc.sram_lifetime,
            "remapped_rows": sample.bad_memory.remapped_rows,
            "retired_pages": sample.bad_memory.retired_pages,
            **{f"nvlink{link.link}": link.errors for link in sample.nvlinks},
        }
        yield from ((f"{group}_{name}", n) for group, counts in groups.items() for name, n in counts.items())
        yield "pcie_replays", sample.pcie.replays


def _port_counts(readings: Readings, name: str | None) -> Iterator[tuple[str, int | None]]:
    for port in (port for adapter in readings.all_adapters if adapter.name == name for port in adapter.ports):
        for counter in COUNTER_CEILINGS:
            if counter not in TRAFFIC_COUNTERS:
                yield f"port{port.number}_{counter}", port.counters.get(counter)


def _kernel_lines(readings: Readings, address: str | None, incident: Incident) -> tuple[str, ...]:
    """The last of each kind come first, since a storm of one kind fills the recent events."""
    events = (*(tally.last for tally in readings.events.tallies), *readings.events.recent)
    lines = {
        without_process_name(event.message)[:_LONGEST_LINE]: event.time or 0
        for event in events
        if event.message
        and (event.device == address or incident.device == NODE)
        and (event.time is None or event.time >= incident.opened - _LINES_BEFORE)
    }
    return tuple(sorted(list(lines)[:MOST_KERNEL_LINES], key=lines.__getitem__))
