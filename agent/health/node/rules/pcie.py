"""The PCIe links on the path of every GPU, adapter and NVSwitch."""

import math
from collections import defaultdict

from .....collectors.readings.gpu import DriverState, GpuSample
from .....collectors.readings.pci import Pci, PciDevice
from ....topology import rates
from ....topology.graph import NODE, AdapterVertex, Edge, EdgeKind, GpuVertex, Graph, PciVertex, Role, State
from ....topology.node.paths import PathClass, paths_of
from ...engine.counter_windows import per_minute
from ...engine.observation import BANDWIDTH, Evidence, Observation, Outcomes, Unknown
from ...engine.records import MIGRATED
from ..context import EvaluationContext, Rule

_GIGATRANSFERS = {generation: rate / 1e9 for rate, generation in rates.PCIE_GENERATIONS.items()}
_WHEN_UNKNOWN = (5, 16)  # Gen5 x16
_LOW_SPEED = "low_speed"
_LINK = "the PCIe link of $device"
FATAL_ERROR = Evidence("fatal_error", f"{_LINK} had a fatal error")


def link_of(graph: Graph, device: PciVertex) -> str:
    """The id of the link above a device, or its own where the graph has none."""
    name = f"pcie:{device.id}"
    return name if name in graph.edge else device.id


def _judged(graph: Graph) -> tuple[list[Observation], list[str]]:
    """The observations that the graph alone gives, and the devices whose links it cannot see."""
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
    observations = [_degraded(graph, edges) for edges in cards.values()]
    if redirected := _redirected(graph):
        devices = tuple(edge.source for edge in redirected)
        evidence = Evidence(
            "acs_redirect", "ACS redirects the peer traffic of $related to the CPU", related=devices
        )
        parts = tuple(edge.id for edge in redirected)
        # Many sites turn ACS off with a script, late in the boot.
        observations.append(
            Observation("pcie_acs_redirect", NODE, evidence, parts=parts, normal_at_boot=True)
        )
    return observations, unseen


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
    behind = tuple(
        device.id for device in (*graph.gpus, *graph.adapters) if _is_behind(graph, device.id, edge)
    )
    template = f"{_LINK} runs at $state"
    if behind:
        template += "; this affects $related"
    slow = edge.generation is not None and edge.generation < (edge.expected_generation or 0)
    reason = _LOW_SPEED if slow else "few_lanes"
    evidence = Evidence(
        reason, template, edge.bandwidth, edge.expected_bandwidth, BANDWIDTH, {"state": edge.detail}, behind
    )
    return Observation(
        "pcie_link_degraded", edge.source, evidence, link=edge.id, parts=tuple(each.id for each in edges)
    )


def _is_behind(graph: Graph, device: str, edge: Edge) -> bool:
    return edge in paths_of(graph).uplinks(device)[1:]


class PcieHealth(Rule):
    parts = ("pci", "gpus")

    def evaluate(self, context: EvaluationContext) -> Outcomes:
        pci, gpus = context.readings.pci, context.readings.gpus
        # While GPUs are being reset, links retrain and report errors.
        if context.lacks("pci") or (gpus and gpus.driver is DriverState.RELEASED):
            yield Unknown(("pcie_link_degraded", "pcie_acs_redirect"))
            for counters in self.windows.values():
                counters.interrupt()
            return
        observations, unseen = context.graph.derived(_judged)
        yield from observations
        for device in unseen:
            yield Unknown(("pcie_link_degraded",), device)
        if pci and "pci" in context.fresh:
            yield from self._reported_errors(context, pci)
        for gpu, sample in context.samples:
            yield from self._keep_while_idle(context, gpu, sample)
            if "gpus" in context.fresh:
                yield from self._replays(context, gpu, sample)

    def _keep_while_idle(self, context: EvaluationContext, gpu: GpuVertex, sample: GpuSample) -> Outcomes:
        """After a restart, a GPU's speed is not known until it is busy, or has been seen at full speed."""
        link = link_of(context.graph, gpu)
        active, edge = context.active.get(("pcie_link_degraded", link)), context.graph.edge.get(link)
        # A migrated finding does not say which it was, and may have been this.
        was_slow = active is not None and active.evidence.reason in (_LOW_SPEED, MIGRATED)
        if was_slow and edge and (sample.pcie.generation or 0) < (edge.expected_generation or 0):
            yield Unknown(("pcie_link_degraded",), gpu.id)

    def _reported_errors(self, context: EvaluationContext, pci: Pci) -> Outcomes:
        limit, quiet = per_minute(self.thresholds.pcie_errors_per_minute), self.thresholds.quiet
        for device in pci.devices:
            if device.virtual_function:
                continue
            counters = self.windows[device.address]
            for kind in counters.read(device.aer_errors, context.now):
                if not (vertex := _owner(context, pci, device)):
                    continue
                link = link_of(context.graph, vertex)
                if kind == "fatal":
                    if not context.logged_devices("pcie_fatal_error"):
                        keep = self.thresholds.event_quiet
                        yield Observation(
                            "pcie_fatal_error", vertex.id, FATAL_ERROR, link=link, keep_firing_for=keep
                        )
                elif evidence := counters.exceeds(kind, limit, f"{_LINK} reports $counter errors"):
                    yield Observation("pcie_errors", vertex.id, evidence, link=link, keep_firing_for=quiet)

    def _replays(self, context: EvaluationContext, gpu: GpuVertex, sample: GpuSample) -> Outcomes:
        pcie, counters = sample.pcie, self.windows[gpu.uuid]
        if pcie.replays is None or not counters.read({"replays": pcie.replays}, context.now):
            return
        generation, width = pcie.max_generation or _WHEN_UNKNOWN[0], pcie.width or _WHEN_UNKNOWN[1]
        gigatransfers = _GIGATRANSFERS.get(generation, max(_GIGATRANSFERS.values())) * width
        allowed = math.ceil(gigatransfers * self.thresholds.pcie_replays_per_gigatransfer)
        if evidence := counters.exceeds("replays", per_minute(allowed + 1), f"{_LINK} reports replays"):
            link = link_of(context.graph, gpu)
            yield Observation(
                "pcie_errors", gpu.id, evidence, link=link, keep_firing_for=self.thresholds.quiet
            )


def _owner(context: EvaluationContext, pci: Pci, device: PciDevice) -> PciVertex | None:
    """The device below the link whose errors this end counts. A port counts those of the link below it."""
    below = (each.address for each in pci.devices if each.parent == device.address)
    return next((context.index.at[a] for a in (device.address, *below) if a in context.index.at), None)
