"""NVLinks, the switches that they lead to, and the fabric that they form."""

from collections import defaultdict
from collections.abc import Collection
from math import inf

from .....collectors.readings.gpu import GpuSample, NvLink, NvLinkState
from ....topology.graph import NVSWITCHES, Edge, EdgeKind, GpuVertex, NvSwitchVertex, State
from ....topology.node.paths import paths_of
from ...engine.counter_windows import CounterWindows, per_hour, per_minute, per_second
from ...thresholds import Thresholds
from ..context import EvaluationContext, Observation, RuleResult, named
from .nvlink_fabric import fabric_signs, is_unassigned
from .rule import Rule

_CHECKS = ("nvlink_down", "fabric_not_ready", "fabric_unhealthy", "fabric_degraded")
_RISING = "nvlink_errors_rising"
# NVLink 5's `symbol` count is left out: it is large on healthy links, and its bit error ratio stands for it.
_DAMAGE = ("crc", "crc_data", "ecc_data", "receive", "malformed_packet", "effective")
_RETRAINING = ("recovery", "recovery_succeeded", "recovery_failed", "link_integrity")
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

    def look(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        moment.hold_silent_gpus(verdict, _CHECKS)
        training = self._training(moment)
        if not moment.samples:
            verdict.cannot_tell(("nvswitch_down",))
        else:
            self._links(moment, self._switches(moment, training, verdict), training, verdict)
        for gpu, sample in moment.samples:
            verdict.signs += fabric_signs(moment, gpu, sample, self.thresholds)
            if "gpus" in moment.fresh:
                self._errors(moment, gpu, sample, gpu.id in training, verdict)

    def _training(self, moment: EvaluationContext) -> set[str]:
        """GPUs whose links may still be coming up, after a reset or on leaving MIG mode."""
        before, self._modes = self._modes, {gpu.id: sample.mig_enabled for gpu, sample in moment.samples}
        if before is not None and before != self._modes:
            for name, _ in self._modes.items() - before.items():
                self._training_until[name] = moment.now + self.thresholds.training
        return {name for name, until in self._training_until.items() if moment.now < until}

    def _switches(self, moment: EvaluationContext, training: set[str], verdict: RuleResult) -> set[str]:
        """Return the switches that are themselves at fault."""
        switches = moment.graph.all(NvSwitchVertex)
        dead = _unreachable(moment, switches)
        faulty = {sign.device for sign in moment.logged if sign.check == "nvswitch_sxid_critical"}
        for switch in switches:
            if switch.state is State.DOWN or switch.id in dead:
                how = "has left the PCI bus" if switch.state is State.DOWN else "has no working NVLink"
                hold = self.thresholds.training if training else 0
                summary = f"{named(switch)} {how}"
                verdict.add(
                    Observation(
                        "nvswitch_down", switch.id, switch.id, summary, hold=hold, normal_at_boot=True
                    )
                )
                faulty.add(switch.id)
        return faulty

    def _links(
        self, moment: EvaluationContext, faulty: set[str], training: set[str], verdict: RuleResult
    ) -> None:
        graph, samples = moment.graph, {gpu.id: sample for gpu, sample in moment.samples}
        # Links to a GPU or switch that has failed are that device's finding.
        faulty |= {gpu.id for gpu in graph.gpus if gpu.id not in samples}
        faulty |= {sign.device for sign in moment.logged if sign.check in ("gpu_lost", "gpu_hung")}
        unassigned = {name for name, sample in samples.items() if is_unassigned(moment, sample)}
        by_gpu: dict[str, list[Edge]] = defaultdict(list)
        for edge in (*moment.index.lowered[EdgeKind.NVLINK], *moment.index.lowered[EdgeKind.C2C]):
            ends = {edge.source, edge.target}
            if not faulty & ends and not (edge.kind is EdgeKind.NVLINK and unassigned & ends):
                for end in samples.keys() & ends:
                    by_gpu[end].append(edge)
        logged = {sign.device: sign.since for sign in moment.logged if sign.check == "nvlink_down"}

        def blame(gpu: str) -> tuple[float, int, float, str]:
            """Both ends of a bridge see it fail. Prefer the one that was blamed, lost more, or complained."""
            standing = moment.standing.get(("nvlink_down", gpu))
            return standing.since if standing else inf, -len(by_gpu[gpu]), logged.get(gpu) or inf, gpu

        told: set[str] = set()
        for gpu in sorted(by_gpu, key=blame):
            if not (edges := [edge for edge in by_gpu[gpu] if edge.id not in told]):
                continue
            told.update(edge.id for edge in edges)
            fabric = samples[gpu].fabric
            joining = fabric is not None and fabric.state != "completed"
            ends = {end for edge in edges for end in (edge.source, edge.target)}
            hold = self.thresholds.training if joining or ends & training else self.thresholds.settle
            summary = _describe(moment, gpu, samples[gpu], edges)
            parts = (gpu, *(edge.id for edge in edges))
            verdict.add(
                Observation("nvlink_down", gpu, gpu, summary, parts=parts, hold=hold, normal_at_boot=True)
            )

    def _errors(
        self,
        moment: EvaluationContext,
        gpu: GpuVertex,
        sample: GpuSample,
        training: bool,
        verdict: RuleResult,
    ) -> None:
        meters, now, uuid, down = self.meters, moment.now, gpu.uuid, NvLinkState.DOWN
        worst_ratio = self.thresholds.nvlink_bit_error_ratio
        for link in sample.nvlinks:
            counters = meters[uuid, link.link]
            if training or link.state is down:
                counters.interrupt()
                continue
            if rises := counters.read(link.errors, now):
                self._judge(moment, gpu, link, counters, rises.keys() & self._limits.keys(), verdict)
            if link.bit_error_ratios and link.bit_error_ratios.get("effective", 0) > worst_ratio:
                words = f"has a bit error ratio above {worst_ratio:g}"
                verdict.add(_on_link("nvlink_errors", moment, gpu, link, words, self.thresholds.quiet))

    def _judge(
        self,
        moment: EvaluationContext,
        gpu: GpuVertex,
        link: NvLink,
        counters: CounterWindows,
        risen: Collection[str],
        verdict: RuleResult,
    ) -> None:
        thresholds = self.thresholds
        for kind in sorted(risen):
            if counters.exceeds(kind, limit := self._limits[kind]):
                words = f"counts {kind} errors at {limit.words} or more"
                verdict.add(_on_link("nvlink_errors", moment, gpu, link, words, thresholds.quiet))
            if kind in _DAMAGE:
                words = f"counts {kind} errors at a growing rate"
                sign = _on_link(_RISING, moment, gpu, link, words, thresholds.trend_window)
                if counters.grows(kind, thresholds, (_RISING, sign.component) in moment.standing):
                    verdict.add(sign)


def _unreachable(moment: EvaluationContext, switches: Collection[NvSwitchVertex]) -> set[str]:
    """Switches that no link reaches while others work. With none at all, it is Fabric Manager or the GPUs."""
    paths = paths_of(moment.graph)
    samples = {gpu.id: sample for gpu, sample in moment.samples if not is_unassigned(moment, sample)}
    states = {s.id: [e.state for e in paths.nvlinks(s.id) if e.source in samples] for s in switches}
    working = {name for name, each in states.items() if any(state.works for state in each)}
    if not working or len(working) == len(states):
        return set()
    # A switch that was dead from the first has no edges, since a link that is down names no far end.
    short = sum(any(link.state is NvLinkState.DOWN for link in each.nvlinks) for each in samples.values())
    told_apart = NVSWITCHES not in working
    return {
        name
        for name in states.keys() - working - {NVSWITCHES}
        if (len(states[name]) or short * told_apart) >= _FEWEST_FOR_A_SWITCH
    }


def _on_link(
    check: str, moment: EvaluationContext, gpu: GpuVertex, link: NvLink, words: str, linger: float
) -> Observation:
    far = moment.index.at.get(link.remote_pci_address or "")
    component, to = gpu.id, ""
    for edge in paths_of(moment.graph).nvlinks(gpu.id):
        if link.link in edge.links if edge.source == gpu.id else far and far.id == edge.source:
            component, to = edge.id, f" to {_far_end(edge, gpu.id)}"
    return Observation(check, component, gpu.id, f"NVLink {link.link} of {gpu.id}{to} {words}", linger=linger)


def _far_end(edge: Edge, gpu: str) -> str:
    return edge.target if edge.source == gpu else edge.source


def _describe(moment: EvaluationContext, gpu: str, sample: GpuSample, edges: list[Edge]) -> str:
    links = [edge for edge in edges if edge.kind is EdgeKind.NVLINK]
    if not links:
        return f"the link from {gpu} to its CPU has {edges[0].detail}"
    whole = paths_of(moment.graph).nvlinks(gpu)
    up, wanted = sum(e.width or 0 for e in whole), sum(e.expected_width or 0 for e in whole)
    ends = ", ".join(_far_end(edge, gpu) for edge in links)
    if up == wanted:
        return f"the NVLinks from {gpu} to {ends} run below their usual speed"
    down = [str(link.link) for link in sample.nvlinks if link.state is NvLinkState.DOWN]
    which = f": link{'s' * (len(down) > 1)} {', '.join(down)} to {ends}" if up and down else ""
    return f"{gpu} has {up} of {wanted} NVLinks up" + (
        which and f"{which} {'are' if down[1:] else 'is'} down"
    )
