"""NVSwitches as DCGM reads them: heat, errors of the switch, and errors of its links."""

from math import inf

from .....collectors.readings.dcgm import Dcgm, EntityKind, Switch, SwitchBackend, SwitchLink
from .....collectors.readings.events import Event, EventKind
from .....collectors.readings.gpu import NvLinkState
from ....topology.graph import NODE, NVSWITCHES, GpuVertex, NvSwitchVertex
from ....topology.node.paths import paths_of
from ...engine.counter_windows import per_hour, per_minute, per_second
from ...engine.observation import Evidence, Observation, Outcomes
from ...thresholds import Thresholds
from ..context import EvaluationContext, Rule
from ..events import classify
from ..xids import XidClass
from .dcgm import keep_findings

_FATAL_ERROR, _NON_FATAL_ERROR = 15, 16  # of dcgmError_t
_CHECKS = ("nvswitch_hot", "nvswitch_sxid_critical")
_SXID_CHECKS = {XidClass.CRITICAL: "nvswitch_sxid_critical", XidClass.WARNING: "nvswitch_sxid_warning"}


class NvSwitchHealth(Rule):
    parts = ("gpus",)

    def __init__(self, thresholds: Thresholds) -> None:
        super().__init__(thresholds)
        # `ecc` is left out: it counts errors that were corrected.
        self._limits = {
            **dict.fromkeys(("crc", "flit"), per_second(thresholds.nvlink_errors_per_second)),
            "recovery": per_hour(thresholds.nvlink_recoveries_per_hour),
            "replay": per_minute(thresholds.nvlink_replays_per_minute),
        }
        self._counted: Dcgm | None = None
        self._links_up: dict[str, int] | None = None
        self._training_until = -inf

    def evaluate(self, context: EvaluationContext) -> Outcomes:
        dcgm, training = context.readings.dcgm, self._training(context)
        if dcgm is None or any(each.temperature is None for each in dcgm.switches):
            yield from keep_findings(context, _CHECKS)
        if dcgm is None:
            return
        for switch in dcgm.switches:
            yield from self._heat(context, switch)
            yield from self._faults(context, dcgm, switch)
            if dcgm is not self._counted:
                for link in switch.links:
                    yield from self._link_errors(context, dcgm, switch, link, training)
        self._counted = dcgm

    def _training(self, context: EvaluationContext) -> bool:
        """A switch counts errors when a GPU is reset, lost or put in MIG mode, and its links fall or rise."""
        links_up = {
            gpu.id: sum(link.state is not NvLinkState.DOWN for link in sample.nvlinks)
            for gpu, sample in context.samples
        }
        if self._links_up not in (None, links_up) or not links_up:
            self._training_until = context.now + self.thresholds.training
        self._links_up = links_up
        return context.now < self._training_until

    def _heat(self, context: EvaluationContext, switch: Switch) -> Outcomes:
        thresholds = self.thresholds
        limit = switch.temperature_limits.get("slowdown", thresholds.nvswitch_celsius)
        if switch.temperature is not None and switch.temperature >= limit:
            part, name = _locate(context, switch)
            template = f"{name} is at $observed °C, against a limit of $expected °C"
            evidence = Evidence("too_hot", template, switch.temperature, limit, "celsius", measured=True)
            yield Observation(
                "nvswitch_hot",
                part,
                evidence,
                pending_for=thresholds.slowdown,
                keep_firing_for=thresholds.quiet,
            )

    def _faults(self, context: EvaluationContext, dcgm: Dcgm, switch: Switch) -> Outcomes:
        thresholds, (part, name) = self.thresholds, _locate(context, switch)
        # Each waits for the kernel log, and for a lost GPU of which it may be a consequence.
        observation = Observation(
            "nvswitch_sxid_critical",
            part,
            Evidence("needs_reset", f"{name} needs a reset"),
            pending_for=thresholds.settle,
            secondary=True,
        )
        if switch.reset_required:
            yield observation
        for incident in dcgm.incidents or ():
            entity, fatal = incident.entity, incident.code == _FATAL_ERROR
            if (entity.kind, entity.number) != (EntityKind.SWITCH, switch.number):
                continue
            if incident.code not in (_FATAL_ERROR, _NON_FATAL_ERROR):
                continue
            code = str(switch.sxids.get("fatal" if fatal else "non_fatal", ""))
            if _was_logged(context, switch, code):
                continue
            event = Event(EventKind.SXID, code, switch.pci_address or "", None, "dcgm", fatal=fatal)
            if check := _SXID_CHECKS.get(classify(event, fatal, thresholds)):
                template = f"{name} reported {'SXid $observed' if code else 'an error'} to DCGM"
                evidence = Evidence("dcgm_sxid", template, code or None)
                # DCGM forgets it after a minute.
                yield observation._replace(
                    check=check, evidence=evidence, keep_firing_for=thresholds.event_quiet
                )

    def _link_errors(
        self, context: EvaluationContext, dcgm: Dcgm, switch: Switch, link: SwitchLink, training: bool
    ) -> Outcomes:
        counters = self.windows[switch.number, link.link]
        if training or link.state is NvLinkState.DOWN:
            counters.interrupt()
            return
        for kind in sorted(counters.read(link.errors, context.now).keys() & self._limits.keys()):
            # NVSDM's replays are the physical layer's retransmissions, with which it corrects errors.
            if kind == "replay" and dcgm.switch_backend is not SwitchBackend.NSCQ:
                continue
            part, name = _locate(context, switch)
            subject = f"link $link of {name} reports $counter errors"
            if evidence := counters.exceeds(kind, self._limits[kind], subject, link=link.link):
                edge, device = _gpu_end(context, link) or ("", part)
                yield Observation(
                    "nvlink_errors", device, evidence, link=edge, keep_firing_for=self.thresholds.quiet
                )


def _locate(context: EvaluationContext, switch: Switch) -> tuple[str, str]:
    """Its component and its name. Switches that are not on the PCI bus share one vertex, or have none."""
    vertex = context.index.at.get(switch.pci_address or "")
    if isinstance(vertex, NvSwitchVertex):
        return vertex.id, f"{vertex.id} ({vertex.pci_address})"
    return NVSWITCHES if NVSWITCHES in context.graph.vertex else NODE, f"DCGM's NVSwitch {switch.number}"


def _was_logged(context: EvaluationContext, switch: Switch, code: str) -> bool:
    """The kernel's line says more, and is judged already. With no code to go by, any SXid will do."""
    return any(
        (event := tally.last).kind is EventKind.SXID
        and switch.pci_address in (None, event.device)
        and code in ("", event.code)
        for tally in context.readings.events.tallies
    )


def _gpu_end(context: EvaluationContext, link: SwitchLink) -> tuple[str, str] | None:
    """The edge and GPU that the GPU's own counters would blame, so that both ends give one finding."""
    gpu = context.index.at.get(link.remote_pci_address or "")
    if not isinstance(gpu, GpuVertex):
        return None
    edges = paths_of(context.graph).nvlinks(gpu.id)
    return next((edge.id for edge in edges if link.remote_link in edge.links), ""), gpu.id
