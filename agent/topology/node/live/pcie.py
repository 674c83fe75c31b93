"""Hang each device in the PCIe tree, and judge every link on the way up."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from .....collectors.pci_address import slot
from .....collectors.readings.gpu import Gpu, GpuPcie
from .....collectors.readings.node import Readings
from .....collectors.readings.pci import Pci, PciDevice, PciKind
from ... import rates
from ...graph import Edge, EdgeKind, GpuVertex, Graph, NumaVertex, PciVertex, State
from ..draft import Draft
from ..expected import Baseline, Device
from ..paths import paths_of

_HYPERVISORS = {0x1B36, 0x15AD, 0x1414}  # vendors of emulated root ports: QEMU, VMware, Hyper-V
_BUSY = 0.3  # from this utilisation on, a GPU has no reason to slow its link
_LAST_WORKING_STATE = 2  # P0 to P2; the others save power


class _Link(NamedTuple):
    generation: int | None = None
    width: int | None = None


def track_generations(known: Mapping[str, int], readings: Readings) -> dict[str, int]:
    """By GPU UUID, the PCIe generation last seen under load, raised by any higher one seen since.

    An idle GPU lowers its generation to save power, so an idle reading can clear a fault but not show one.
    """
    if not readings.gpus:
        return dict(known)
    tracked = {}
    for gpu in readings.gpus.devices:
        before, now = known.get(gpu.identity.uuid), gpu.sample.pcie.generation if gpu.sample else None
        if now and is_busy(gpu):
            tracked[gpu.identity.uuid] = now
        elif before:
            tracked[gpu.identity.uuid] = max(before, now or 0)
    return tracked


def is_busy(gpu: Gpu) -> bool:
    if not (sample := gpu.sample) or (sample.performance_state or 0) > _LAST_WORKING_STATE:
        return False
    # A GPU in MIG mode reports no utilisation of its own.
    activities = [sample.activity, *(instance.activity for instance in sample.mig_instances)]
    return sample.utilization.get("gpu", 0) >= _BUSY or any(
        a.busy.get("graphics", 0) >= _BUSY for a in activities
    )


class PcieTree:
    def __init__(
        self,
        draft: Draft,
        readings: Readings,
        baseline: Baseline,
        corrections: Graph | None,
        generations: Mapping[str, int],
    ) -> None:
        self._draft = draft
        self._baseline = baseline
        self._corrections = corrections or Graph()
        self._generations = generations
        self._bus = {device.address: device for device in (readings.pci or Pci()).devices}
        gpus = readings.gpus.devices if readings.gpus else ()
        self._driver = {gpu.identity.pci_address: gpu.sample.pcie for gpu in gpus if gpu.sample}

    def build(self) -> None:
        corrected = {
            v.pci_address: v.id for v in self._corrections.nodes if isinstance(v, Device) and v.pci_address
        }
        for device in [v for v in self._draft.vertices.values() if isinstance(v, Device)]:
            seen = self._bus.get(device.pci_address or "")
            stated = self._corrections.edge.get(f"pcie:{corrected.get(device.pci_address or '')}")
            if stated:
                self._copy(self._corrections, stated.target, estimated=True)
                self._link(device, seen, stated.target, stated)
            elif seen:
                self._link(device, seen, self._above(seen))
            elif best := self._baseline.best.get(f"pcie:{device.id}"):
                self._copy(self._baseline.graph, best.target, estimated=False)
                self._link(device, None, best.target)

    def _chain(self, device: PciDevice) -> list[PciDevice]:
        """The device, then each bridge above it."""
        chain = [device]
        while (parent := self._bus.get(chain[-1].parent or "")) and parent not in chain:
            chain.append(parent)
        return chain

    def _above(self, device: PciDevice) -> str:
        """Add what the device hangs from. Below a root port, bridges pair up as the two sides of a switch."""
        chain = self._chain(device)
        if len(chain) < 3:
            return self._host_bridge(device)
        upstream = chain[2] if len(chain) > 3 else chain[1]
        name = f"switch-{upstream.address}"
        edge = self._draft.edges.get(f"pcie:{name}")
        if edge is None or edge.state is State.UNKNOWN:
            self._link(self._draft.pcie_switch(upstream.address), upstream, self._above(upstream))
        return name

    def _host_bridge(self, device: PciDevice) -> str:
        ends = [each for each in self._bus.values() if each.kind is not PciKind.BRIDGE]
        below = [each for each in ends if each.root == device.root]
        made_up = all(len(c := self._chain(each)) == 1 or c[-1].vendor in _HYPERVISORS for each in below)
        # A hypervisor that deals groups of devices out to several host bridges means something by it.
        grouped = len({slot(each.address) for each in below}) > 1 and any(
            each.kind is PciKind.GPU and each.root != device.root for each in ends
        )
        numa = None if device.numa_node is None else self._draft.numa(device.numa_node, device.cpus)
        # A VM may give the devices of its one host bridge different NUMA nodes.
        split = numa and len({each.numa_node for each in below}) > 1
        label = f"{device.root}-{numa}" if split else device.root
        return self._draft.host_bridge(label, numa, flat=made_up and not grouped)

    def _copy(self, source: Graph, name: str, estimated: bool) -> None:
        """Add a vertex of another graph and what it hangs from, where this one lacks them."""
        climb = paths_of(source).climb(name)
        for vertex in (source.vertex[each] for each in (name, *(edge.target for edge in climb))):
            if isinstance(vertex, NumaVertex):
                self._draft.numa(vertex.index, vertex.cpus)
            else:
                self._draft.vertices.setdefault(vertex.id, vertex)
        for edge in climb:
            if edge.kind is EdgeKind.PCIE:
                edge = replace(edge, estimated=True) if estimated else _unread(edge)
            self._draft.edges.setdefault(edge.id, edge)

    def _link(
        self, vertex: PciVertex, seen: PciDevice | None, target: str, stated: Edge | None = None
    ) -> None:
        name = f"pcie:{vertex.id}"
        best = self._baseline.best.get(name)
        now, wanted = self._measure(vertex, seen) if seen else (_Link(), _Link())
        if name in self._baseline.accepted:
            wanted = _Link()
        gone = vertex.state is State.DOWN and (isinstance(vertex, GpuVertex) or not seen)
        if gone or not seen:
            now = _Link()
        estimated = bool(stated and not gone and not all(now))
        if stated and estimated:
            now = _Link(now.generation or stated.generation, now.width or stated.width)
        shown = _Link(best.generation, best.width) if best else _Link()
        wanted = _Link(
            *(max(filter(None, each), default=None) for each in zip(now, wanted, shown, strict=True))
        )
        short = _Link(
            *(want if have and want and have < want else None for have, want in zip(now, wanted, strict=True))
        )
        # A VM may never show a link's width; one that has stopped showing it is in trouble.
        readable = estimated or (seen is not None and bool(now.width or not shown.width))
        state = State.DEGRADED if any(short) else State.UP if readable else State.UNKNOWN
        detail = rates.pcie_words(*now) + (f", expected {rates.pcie_words(*short)}" if any(short) else "")
        port = self._bus.get(seen.parent or "") if seen else None
        self._draft.link(
            EdgeKind.PCIE,
            vertex.id,
            target,
            0.0 if gone else rates.pcie_bandwidth(*now),
            State.DOWN if gone else state,
            detail="no link" if gone else detail,
            expected_bandwidth=rates.pcie_bandwidth(*wanted),
            estimated=estimated and all(now),
            generation=now.generation,
            width=now.width,
            expected_generation=wanted.generation,
            expected_width=wanted.width,
            slot=slot(vertex.pci_address) if vertex.pci_address else None,
            # At a root port there is nowhere else for peer traffic to go.
            acs_redirect=bool(port and port.parent and port.acs_redirect),
        )

    def _measure(self, vertex: PciVertex, device: PciDevice) -> tuple[_Link, _Link]:
        """The link above a device as it is, and as it should be."""
        port = self._bus.get(device.parent or "")
        if port and port.vendor in _HYPERVISORS:
            port = None
        driver = self._driver.get(device.address, GpuPcie())
        width = device.width or driver.width
        # The lower of the two ends' maxima; where the upper end is hidden, what the same cards reach.
        alike = [d for d in self._bus.values() if (d.vendor, d.device) == (device.vendor, device.device)]
        if port and port.max_width and device.max_width:
            wanted_width: int | None = min(port.max_width, device.max_width)
        else:
            wanted_width = _usual([each.width for each in alike])
        maxima = [_generation(device.max_speed), _generation(port.max_speed) if port else None]
        if isinstance(vertex, GpuVertex):
            wanted = min(filter(None, [*maxima, driver.max_generation]), default=None)
            return _Link(self._generations.get(vertex.uuid or "", wanted), width), _Link(wanted, wanted_width)
        wanted = min(filter(None, maxima)) if all(maxima) else _usual([_generation(d.speed) for d in alike])
        return _Link(_generation(device.speed), width), _Link(wanted, wanted_width)


def _generation(speed: float | None) -> int | None:
    return rates.PCIE_GENERATIONS.get(speed or 0)


def _usual(values: list[int | None]) -> int | None:
    """The highest value that more than half reach."""
    return sorted(value or 0 for value in values)[(len(values) - 1) // 2] or None


def _unread(best: Edge) -> Edge:
    return replace(
        best,
        state=State.UNKNOWN,
        bandwidth=None,
        generation=None,
        width=None,
        expected_bandwidth=best.bandwidth,
        expected_generation=best.generation,
        expected_width=best.width,
    )
