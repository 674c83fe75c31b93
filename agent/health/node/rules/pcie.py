"""The PCIe links on the path of every GPU, adapter and NVSwitch."""

import math
from collections import defaultdict

from .....collectors.readings.gpu import DriverState, GpuSample
from .....collectors.readings.pci import Pci, PciDevice
from ....topology import rates
from ....topology.graph import NODE, AdapterVertex, Edge, EdgeKind, GpuVertex, Graph, PciVertex, Role, State
from ....topology.node.paths import PathClass, paths_of
from ...engine.counter_windows import per_minute
from ..context import EvaluationContext, Observation, RuleResult, named
from .rule import Rule

_GIGATRANSFERS = {generation: rate / 1e9 for rate, generation in rates.PCIE_GENERATIONS.items()}
_WHEN_UNKNOWN = (5, 16)  # Gen5 x16


def link_of(graph: Graph, device: PciVertex) -> str:
    """The id of the link above a device, or its own where the graph has none."""
    name = f"pcie:{device.id}"
    return name if name in graph.edge else device.id


def _judged(graph: Graph) -> tuple[list[Observation], list[str]]:
    """The signs that the graph alone gives, and the devices whose links it cannot see."""
    cards: dict[str, list[Edge]] = defaultdict(list)  # the functions of one card share a link
    unseen = []
    for edge in graph.edges:
        vertex = graph.vertex[edge.source]
        if edge.kind is not EdgeKind.PCIE or (isinstance(vertex, AdapterVertex) and vertex.virtual_function):
            continue
        # An idle or silent GPU lowers its link, and its speed is remembered only while it is listed.
        if edge.state in (State.UNKNOWN, State.DOWN) or not vertex.state.works:
            unseen.append(edge.source)
        elif edge.state is State.DEGRADED:
            cards[edge.slot or edge.id].append(edge)
    signs = [_degraded(graph, edges) for edges in cards.values()]
    if redirected := _redirected(graph):
        summary = f"ACS redirects the peer traffic of {', '.join(e.source for e in redirected)} to the CPU"
        parts = tuple(edge.id for edge in redirected)
        # Many sites turn ACS off with a script, late in the boot.
        signs.append(Observation("pcie_acs_redirect", NODE, NODE, summary, parts=parts, normal_at_boot=True))
    return signs, unseen


def _redirected(graph: Graph) -> list[Edge]:
    """ACS matters only where a GPU's traffic would otherwise turn round in a PCIe switch."""
    paths = paths_of(graph)
    rails = [each for each in graph.adapters if each.role is Role.COMPUTE and not each.virtual_function]
    routes = (paths.between(gpu.id, peer.id) for gpu in graph.gpus for peer in (*graph.gpus, *rails))
    crossed = {
        edge.id for path in routes if path.kind in (PathClass.PIX, PathClass.PXB) for edge in path.edges
    }
    return [edge for edge in graph.edges if edge.acs_redirect and edge.id in crossed]


def _degraded(graph: Graph, edges: list[Edge]) -> Observation:
    edge = edges[0]
    vertex = graph.vertex[edge.source]
    behind = [device.id for device in (*graph.gpus, *graph.adapters) if _is_behind(graph, device.id, edge)]
    device = named(vertex) if isinstance(vertex, PciVertex) else vertex.id
    summary = f"the PCIe link of {device} runs at {edge.detail}"
    if behind:
        summary += f"; {', '.join(behind)} {'share' if behind[1:] else 'depends on'} it"
    return Observation(
        "pcie_link_degraded", edge.id, edge.source, summary, parts=tuple(each.id for each in edges)
    )


def _is_behind(graph: Graph, device: str, edge: Edge) -> bool:
    return edge in paths_of(graph).uplinks(device)[1:]


class PcieHealth(Rule):
    parts = ("pci", "gpus")

    def look(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        pci, gpus = moment.readings.pci, moment.readings.gpus
        # While GPUs are being reset, links retrain and report errors.
        if moment.lacks("pci") or (gpus and gpus.driver is DriverState.RELEASED):
            verdict.cannot_tell(("pcie_link_degraded", "pcie_acs_redirect"))
            for counters in self.meters.values():
                counters.interrupt()
            return
        signs, unseen = moment.graph.derived(_judged)
        verdict.signs += signs
        for device in unseen:
            verdict.cannot_tell(("pcie_link_degraded",), device)
        if pci and "pci" in moment.fresh:
            self._reported_errors(moment, pci, verdict)
        for gpu, sample in moment.samples:
            self._hold_idle(moment, gpu, sample, verdict)
            if "gpus" in moment.fresh:
                self._replays(moment, gpu, sample, verdict)

    def _hold_idle(
        self, moment: EvaluationContext, gpu: GpuVertex, sample: GpuSample, verdict: RuleResult
    ) -> None:
        """After a restart, a GPU's speed is not known until it is busy, or has been seen at full speed."""
        link = link_of(moment.graph, gpu)
        standing, edge = moment.standing.get(("pcie_link_degraded", link)), moment.graph.edge.get(link)
        was_slow = standing is not None and "expected Gen" in standing.summary
        if was_slow and edge and (sample.pcie.generation or 0) < (edge.expected_generation or 0):
            verdict.cannot_tell(("pcie_link_degraded",), gpu.id)

    def _reported_errors(self, moment: EvaluationContext, pci: Pci, verdict: RuleResult) -> None:
        limit = per_minute(self.thresholds.pcie_errors_per_minute)
        for device in pci.devices:
            if device.virtual_function:
                continue
            counters = self.meters[device.address]
            for kind in counters.read(device.aer_errors, moment.now):
                if not (vertex := _owner(moment, pci, device)):
                    continue
                link, start = link_of(moment.graph, vertex), f"the PCIe link of {named(vertex)}"
                if kind == "fatal":
                    if not any(sign.check == "pcie_fatal_error" for sign in moment.logged):
                        summary, linger = f"{start} had a fatal error", self.thresholds.event_quiet
                        verdict.add(Observation("pcie_fatal_error", link, vertex.id, summary, linger=linger))
                elif counters.exceeds(kind, limit):
                    summary = f"{start} reports {kind} errors at {limit.words} or more"
                    verdict.add(
                        Observation("pcie_errors", link, vertex.id, summary, linger=self.thresholds.quiet)
                    )

    def _replays(
        self, moment: EvaluationContext, gpu: GpuVertex, sample: GpuSample, verdict: RuleResult
    ) -> None:
        pcie, counters = sample.pcie, self.meters[gpu.uuid]
        if pcie.replays is None or not counters.read({"replays": pcie.replays}, moment.now):
            return
        generation, width = pcie.max_generation or _WHEN_UNKNOWN[0], pcie.width or _WHEN_UNKNOWN[1]
        gigatransfers = _GIGATRANSFERS.get(generation, max(_GIGATRANSFERS.values())) * width
        allowed = math.ceil(gigatransfers * self.thresholds.pcie_replays_per_gigatransfer)
        if counters.exceeds("replays", per_minute(allowed + 1)):
            summary = f"the PCIe link of {named(gpu)} replays more than {allowed} packets a minute"
            link = link_of(moment.graph, gpu)
            verdict.add(Observation("pcie_errors", link, gpu.id, summary, linger=self.thresholds.quiet))


def _owner(moment: EvaluationContext, pci: Pci, device: PciDevice) -> PciVertex | None:
    """The device below the link whose errors this end counts. A port counts those of the link below it."""
    below = (each.address for each in pci.devices if each.parent == device.address)
    return next((moment.index.at[a] for a in (device.address, *below) if a in moment.index.at), None)
