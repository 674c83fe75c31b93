"""NVLinks, the switches that they lead to, and the fabric that they form."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from math import inf

from msgspec.structs import replace

from .....collectors.readings.gpu import GpuSample, NvLink, NvLinkState
from ....topology.graph import NVSWITCHES, Edge, EdgeKind, GpuVertex, NvSwitchVertex, State
from ....topology.node.paths import paths_of
from ...engine.counter_windows import CounterWindows, per_hour, per_minute, per_second
from ...engine.observation import BANDWIDTH, Evidence, Observation, Outcomes, Unknown
from ...thresholds import Thresholds
from ..context import EvaluationContext, Rule
from .nvlink_fabric import is_unassigned, observe_fabric

_CHECKS = ("nvlink_down", "fabric_not_ready", "fabric_unhealthy", "fabric_degraded")
_RISING = "nvlink_errors_rising"
# NVLink 5's `symbol` count is left out: it is large on healthy links, and its bit error ratio stands for it.
_DAMAGE = ("crc", "crc_data", "ecc_data", "receive", "malformed_packet", "effective")
_RETRAINING = ("recovery", "recovery_succeeded", "recovery_failed", "link_integrity")
_SWITCH_GONE = Evidence("gone", "$device has left the PCI bus")
_SWITCH_UNLINKED = Evidence("no_links", "$device has no working NVLink")
_LINK = "NVLink $link of $id to $related"
_FEWEST_FOR_A_SWITCH = 3  # with fewer GPUs behind it, their own faults are as likely


class NvLinkHealth(Rule):
    parts = ("gpus",)

    def __init__(self, thresholds: Thresholds) -> None:
        super().__init__(thresholds)
        self._limits = {
            **dict.fromkeys(_DAMAGE, per_second(thresholds.nvlink_errors_per_second)),
            **dict.fromkeys(_RETRAINING, per_hour(thresholds.nvlink_recoveries_per_hour)),
            "replay": per_minute(thresholds.nvlink_replays_per_minute),
        }
        self._modes: dict[str, bool | None] | None = None
        self._training_until: dict[str, float] = {}

    def evaluate(self, context: EvaluationContext) -> Outcomes:
        yield from context.unread_gpus(_CHECKS)
        training = self._training(context)
        if not context.samples:
            yield Unknown(("nvswitch_down",))
        else:
            switches = list(self._switches(context, training))
            yield from switches
            yield from self._links(context, {each.device for each in switches}, training)
        for gpu, sample in context.samples:
            yield from observe_fabric(context, gpu, sample, self.thresholds)
            if "gpus" in context.fresh and (gpu.id in training or not sample.nvlink_errors_kept):
                yield from self._errors(context, gpu, sample, gpu.id in training)

    def _training(self, context: EvaluationContext) -> set[str]:
        """GPUs whose links may still be coming up, after a reset or on leaving MIG mode."""
        before, self._modes = self._modes, {gpu.id: sample.mig_enabled for gpu, sample in context.samples}
        if before is not None and before != self._modes:
            for name, _ in self._modes.items() - before.items():
                self._training_until[name] = context.now + self.thresholds.training
        return {name for name, until in self._training_until.items() if context.now < until}

    def _switches(self, context: EvaluationContext, training: set[str]) -> Iterator[Observation]:
        switches = context.graph.all(NvSwitchVertex)
        dead = _unreachable(context, switches)
        wait = self.thresholds.training if training else 0
        for switch in switches:
            if switch.state is State.DOWN or switch.id in dead:
                evidence = _SWITCH_GONE if switch.state is State.DOWN else _SWITCH_UNLINKED
                yield Observation("nvswitch_down", switch.id, evidence, pending_for=wait, normal_at_boot=True)

    def _links(self, context: EvaluationContext, faulty: set[str], training: set[str]) -> Outcomes:
        graph, samples = context.graph, {gpu.id: sample for gpu, sample in context.samples}
        # Links to a GPU or switch that has failed are that device's finding.
        faulty |= {gpu.id for gpu in graph.gpus if gpu.id not in samples}
        faulty.update(context.logged_devices("nvswitch_sxid_critical", "gpu_lost", "gpu_hung"))
        unassigned = {name for name, sample in samples.items() if is_unassigned(context, sample)}
        by_gpu: dict[str, list[Edge]] = defaultdict(list)
        for edge in context.index.impaired_nvlinks:
            ends = {edge.source, edge.target}
            if not faulty & ends and not (edge.kind is EdgeKind.NVLINK and unassigned & ends):
                for end in samples.keys() & ends:
                    by_gpu[end].append(edge)
        logged = context.logged_devices("nvlink_down")

        def blame(gpu: str) -> tuple[float, int, float, str]:
            """Both ends of a bridge see it fail. Prefer the one that was blamed, lost more, or complained."""
            active = context.active.get(("nvlink_down", gpu))
            return active.since if active else inf, -len(by_gpu[gpu]), logged.get(gpu) or inf, gpu

        reported: set[str] = set()
        for gpu in sorted(by_gpu, key=blame):
            if not (edges := [edge for edge in by_gpu[gpu] if edge.id not in reported]):
                continue
            reported.update(edge.id for edge in edges)
            fabric = samples[gpu].fabric
            joining = fabric is not None and fabric.state != "completed"
            ends = {end for edge in edges for end in (edge.source, edge.target)}
            wait = self.thresholds.training if joining or ends & training else self.thresholds.settle
            evidence = _links_down(context, gpu, samples[gpu], edges)
            parts = (gpu, *(edge.id for edge in edges))
            yield Observation(
                "nvlink_down", gpu, evidence, parts=parts, pending_for=wait, normal_at_boot=True
            )

    def _errors(
        self, context: EvaluationContext, gpu: GpuVertex, sample: GpuSample, training: bool
    ) -> Outcomes:
        windows, now, uuid, down = self.windows, context.now, gpu.uuid, NvLinkState.DOWN
        worst_ratio = self.thresholds.nvlink_bit_error_ratio
        for link in sample.nvlinks:
            counters = windows[uuid, link.link]
            if training or link.state is down:
                counters.interrupt()
                continue
            if increases := counters.read(link.errors, now):
                yield from self._judge(context, gpu, link, counters, increases.keys() & self._limits.keys())
            if (ratio := link.bit_error_ratios.get("effective", 0)) > worst_ratio:
                template = f"{_LINK} has a bit error ratio of $observed, against a limit of $expected"
                evidence = Evidence("bit_error_ratio", template, ratio, worst_ratio, "ratio", measured=True)
                yield _on_link("nvlink_errors", context, gpu, link, evidence, self.thresholds.quiet)

    def _judge(
        self,
        context: EvaluationContext,
        gpu: GpuVertex,
        link: NvLink,
        counters: CounterWindows,
        increased: Collection[str],
    ) -> Outcomes:
        thresholds, subject = self.thresholds, f"{_LINK} reports $counter errors"
        for kind in sorted(increased):
            if evidence := counters.exceeds(kind, self._limits[kind], subject):
                yield _on_link("nvlink_errors", context, gpu, link, evidence, thresholds.quiet)
            if kind in _DAMAGE:
                already = (_RISING, _edge_of(context, gpu, link)[0]) in context.active
                if evidence := counters.grows(kind, thresholds, already, subject):
                    yield _on_link(_RISING, context, gpu, link, evidence, thresholds.trend_window)


def _unreachable(context: EvaluationContext, switches: Collection[NvSwitchVertex]) -> set[str]:
    """Switches that no link reaches while others work. With none at all, it is Fabric Manager or the GPUs."""
    paths = paths_of(context.graph)
    samples = {gpu.id: sample for gpu, sample in context.samples if not is_unassigned(context, sample)}
    states = {s.id: [e.state for e in paths.nvlinks(s.id) if e.source in samples] for s in switches}
    working = {name for name, each in states.items() if any(state.works for state in each)}
    if not working or len(working) == len(states):
        return set()
    # A switch that was dead from the first has no edges, since a link that is down names no far end.
    short = sum(any(link.state is NvLinkState.DOWN for link in each.nvlinks) for each in samples.values())
    if NVSWITCHES in working:  # they cannot be told apart
        short = 0
    return {
        name
        for name in states.keys() - working - {NVSWITCHES}
        if (len(states[name]) or short) >= _FEWEST_FOR_A_SWITCH
    }


def _edge_of(context: EvaluationContext, gpu: GpuVertex, link: NvLink) -> tuple[str, str]:
    """The id of a link's edge and of its far end. Where the graph has neither, the GPU stands for it."""
    far = context.index.at.get(link.remote_pci_address or "")
    for edge in paths_of(context.graph).nvlinks(gpu.id):
        if edge.source == gpu.id and link.link in edge.links:
            return edge.id, edge.target
        if far and far.id == edge.source:
            return edge.id, edge.source
    return gpu.id, "its far end"


def _on_link(
    check: str, context: EvaluationContext, gpu: GpuVertex, link: NvLink, evidence: Evidence, keep: float
) -> Observation:
    component, far = _edge_of(context, gpu, link)
    evidence = replace(evidence, details=evidence.details | {"link": link.link}, related=(far,))
    return Observation(check, gpu.id, evidence, link=component, keep_firing_for=keep)


def _links_down(context: EvaluationContext, gpu: str, sample: GpuSample, edges: list[Edge]) -> Evidence:
    ends = tuple(e.target if e.source == gpu else e.source for e in edges if e.kind is EdgeKind.NVLINK)
    if not ends:
        c2c, template = edges[0], "the C2C link from $id to its CPU is impaired: $state"
        return Evidence(
            "cpu_link", template, c2c.bandwidth, c2c.expected_bandwidth, BANDWIDTH, {"state": c2c.detail}
        )
    whole = paths_of(context.graph).nvlinks(gpu)
    up, wanted = sum(e.width or 0 for e in whole), sum(e.expected_width or 0 for e in whole)
    if up == wanted:
        return Evidence(
            "links_slow", "the NVLinks from $id to $related run below their usual speed", related=ends
        )
    template = "$id has $observed of $expected NVLinks up"
    down = [str(link.link) for link in sample.nvlinks if link.state is NvLinkState.DOWN]
    if up and down:
        template += ": links $links to $related are down" if down[1:] else ": link $links to $related is down"
    return Evidence("links_down", template, up, wanted, details={"links": ", ".join(down)}, related=ends)
